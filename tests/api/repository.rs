//! What the tree itself promises: imports that run one way, and docs whose links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

/// Each folder of `src`, with the others that it may name.
const LAYERS: [(&str, &[&str]); 8] = [
    ("domain", &[]),
    ("store", &["domain", "wal"]),
    ("engine", &["domain", "store", "wal"]),
    ("outbound", &["domain", "engine"]),
    ("gate", &["domain", "outbound"]),
    ("cluster", &["domain", "store", "engine", "outbound", "wal"]),
    ("http", &["domain", "engine", "outbound", "gate", "cluster"]),
    ("cli", &["domain", "store", "engine", "outbound", "gate", "cluster", "http", "wal"]),
];

const IMPURE: [&str; 7] =
    ["actix", "tokio::", "reqwest::", "std::fs", "std::net", "SystemTime", "Instant::"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| match path.is_dir() {
        true => files_in(&path, extension),
        false => {
            Vec::from_iter(path.extension().is_some_and(|end| end == extension).then_some(path))
        }
    });
    found.collect()
}

/// Each source file of a layer, without its comments and its tests.
fn code_of(layer: &str) -> Vec<(PathBuf, String)> {
    let mut files = files_in(&root().join("src").join(layer), "rs");
    files.retain(|path| !path.ends_with("tests.rs"));
    assert!(!files.is_empty(), "{layer}");
    let code = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        (path, Vec::from_iter(lines.filter(|line| !line.trim().starts_with("//"))).join("\n"))
    };
    files.into_iter().map(code).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

/// The first word of each path from the crate's root, and `wal` if it is named.
fn roots_named(code: &str) -> Vec<&str> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    let roots = paths.filter_map(|path| words(path.trim()).next());
    roots.chain(words(code).find(|word| *word == "wal")).collect()
}

#[test]
fn imports_run_one_way() {
    let is_layer = |name: &str| name == "wal" || LAYERS.iter().any(|(layer, _)| *layer == name);
    for (layer, below) in LAYERS {
        for (path, code) in code_of(layer) {
            for name in roots_named(&code).into_iter().filter(|name| is_layer(name)) {
                assert!(name == layer || below.contains(&name), "{} uses {name}", path.display());
            }
        }
    }
}

#[test]
fn the_domain_has_no_io_clock_or_actor() {
    for (path, code) in code_of("domain") {
        for name in IMPURE {
            assert!(!code.contains(name), "{} uses {name}", path.display());
        }
    }
}

/// Cargo passes over a file that no module declares, and says nothing.
#[test]
fn every_file_of_a_test_suite_is_compiled() {
    let folders = fs::read_dir(root().join("tests")).unwrap().map(|entry| entry.unwrap().path());
    let suites = folders.filter(|folder| folder.join("main.rs").exists());
    for path in suites.flat_map(|suite| files_in(&suite, "rs")) {
        let module = if path.ends_with("mod.rs") {
            path.parent().unwrap().into()
        } else {
            path.with_extension("")
        };
        let (folder, name) = (module.parent().unwrap(), module.file_name().unwrap().display());
        if module.ends_with("main") {
            continue;
        }
        let parents = [folder.join("mod.rs"), folder.join("main.rs"), folder.with_extension("rs")];
        let declares = |parent: &PathBuf| {
            fs::read_to_string(parent).is_ok_and(|code| code.contains(&format!("mod {name};")))
        };
        assert!(parents.iter().any(declares), "no module declares {}", path.display());
    }
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let heading = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    heading.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let mut pages = files_in(&root().join("docs"), "md");
    let others = ["README.md", "CHANGELOG.md", "sdk/python/README.md", "sdk/typescript/README.md"];
    pages.extend(others.map(|page| root().join(page)));
    let mut checked = 0;
    for page in pages {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || {
                prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(
                target.exists() && (wanted.is_empty() || has_anchor()),
                "{}: {link}",
                page.display()
            );
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} links were found");
}
