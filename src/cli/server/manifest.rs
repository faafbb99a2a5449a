//! A YAML file that lists agents to register, with their bundles.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use crate::cli::{Failure, about, files};
use crate::domain::guard::bundle::Bundle;
use crate::domain::guard::bundle::yaml::{self, Key, Spanned, fault};
use crate::outbound::address::parse_url;

#[derive(Clone)]
pub struct Entry {
    pub id: String,
    pub webhook_url: String,
    pub secret: String,
    /// As given.
    pub lease_timeout: Option<Duration>,
    /// The text of a bundle that compiles.
    pub policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    agents: Vec<Spanned<Agent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Agent {
    id: Key<String>,
    webhook_url: Key<String>,
    secret: Key<String>,
    lease_timeout_seconds: Key<String>,
    policy: Key<String>,
    policy_file: Key<String>,
}

pub fn load(path: &Path) -> Result<Vec<Entry>, Failure> {
    let folder = path.parent().unwrap_or(path);
    parse(&files::text(path)?, folder, |name| std::env::var(name).ok()).map_err(about(path))
}

fn parse(
    text: &str,
    folder: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Vec<Entry>, String> {
    let manifest: Manifest = yaml::read(&expand(text, variable)?)?;
    let mut entries: Vec<Entry> = Vec::new();
    for agent in &manifest.agents {
        let id = required(agent, &agent.value.id, "id")?;
        if entries.iter().any(|earlier| earlier.id == id) {
            return Err(fault(agent, format!("the agent `{id}` is listed again")));
        }
        let entry = entry(id.clone(), agent, folder);
        entries.push(entry.map_err(|problem| format!("agent `{id}`: {problem}"))?);
    }
    Ok(entries)
}

fn entry(id: String, given: &Spanned<Agent>, folder: &Path) -> Result<Entry, String> {
    let agent = &given.value;
    if agent.policy.0.is_some() && agent.policy_file.0.is_some() {
        return Err(fault(given, "give `policy` or `policy_file`, not both"));
    }
    agent.webhook_url.read("webhook_url", |url| parse_url(url))?;
    let lease_timeout = agent.lease_timeout_seconds.read("lease_timeout_seconds", |text| {
        let span = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        span.ok_or_else(|| format!("must be a number of seconds, not `{text}`"))
    })?;
    let inline = agent.policy.0.as_ref().map(|text| {
        checked(text.value.clone())
            .map_err(|problem| format!("{}: {problem}", fault(text, "in the `policy` that starts")))
    });
    let from_file = agent.policy_file.0.as_ref().map(|name| {
        let path = folder.join(&name.value);
        let bundle = files::text(&path).and_then(|text| checked(text).map_err(about(&path)));
        bundle.map_err(|problem| problem.to_string())
    });
    Ok(Entry {
        id,
        webhook_url: required(given, &agent.webhook_url, "webhook_url")?,
        secret: required(given, &agent.secret, "secret")?,
        lease_timeout,
        policy: inline.or(from_file).transpose()?,
    })
}

fn required(agent: &Spanned<Agent>, key: &Key<String>, name: &str) -> Result<String, String> {
    let text = key.read(name, |text| match text.trim() {
        "" => Err("must not be empty"),
        _ => Ok(text.clone()),
    })?;
    text.ok_or_else(|| fault(agent, format!("`{name}` is missing from the agent")))
}

/// An empty bundle is refused because storing one lifts every rule.
fn checked(bundle: String) -> Result<String, String> {
    match bundle.trim() {
        "" => Err("the bundle is empty; for no bundle, leave the key out".to_owned()),
        _ => Bundle::check(&bundle, &[]).map(|_| bundle),
    }
}

/// Replaces `$NAME` and `${NAME}`, except on comment lines. `$$NAME` gives `$NAME`, and any other
/// `$`, such as one that ends a regex, stays.
fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut out = String::with_capacity(text.len());
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let is_comment = line.trim_start_matches([' ', '\t', '\u{FEFF}']).starts_with('#');
        let mut rest = line;
        while !is_comment && let Some((before, after)) = rest.split_once('$') {
            out += before;
            rest = after;
            if let Some(escaped) = after.strip_prefix('$').filter(|text| is_reference(text)) {
                out.push('$');
                rest = escaped;
            } else if is_reference(after) {
                let name;
                (name, rest) = reference(after)
                    .ok_or_else(|| format!("write a variable as ${{NAME}} at line {number}"))?;
                out += &variable(name).ok_or_else(|| {
                    format!(
                        "the variable {name} is not set at line {number}; set it, or write $$ \
                         for a $ that is meant as text"
                    )
                })?;
            } else {
                out.push('$');
            }
        }
        out += rest;
    }
    Ok(out)
}

/// Whether a `$` before `text` starts a variable.
fn is_reference(text: &str) -> bool {
    text.starts_with(|letter: char| letter.is_ascii_alphabetic() || "_{".contains(letter))
}

/// The variable's name, and what follows it.
fn reference(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('{').unwrap_or(text);
    let after =
        inside.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    let name = &inside[..inside.len() - after.len()];
    let after = if inside.len() < text.len() { after.strip_prefix('}')? } else { after };
    (!name.is_empty()).then_some((name, after))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const AGENT: &str = "agents:\n  - id: picker\n    webhook_url: http://localhost:5000/hook\n";

    fn read(rest: &str) -> Result<Vec<Entry>, String> {
        let variable = |name: &str| (name == "KEY").then(|| "007$x".to_owned());
        parse(&format!("{AGENT}{rest}"), Path::new("nowhere"), variable)
    }

    #[test]
    fn variables_expand_once_and_other_dollars_stay() {
        let rest =
            "    # $UNSET\n    secret: ${KEY}-$KEY-$$KEY-$$-$1-$\n    lease_timeout_seconds: 2.5";
        let entry = read(rest).unwrap().remove(0);
        assert_eq!(entry.secret, "007$x-007$x-$KEY-$$-$1-$");
        assert_eq!((entry.lease_timeout, entry.policy), (Some(Duration::from_millis(2_500)), None));
    }

    #[test]
    fn a_policy_file_lies_beside_its_manifest() {
        let folder = tempfile::tempdir().unwrap();
        let (path, bundle) = (folder.path().join("agents.yaml"), "default_action: allow # $UNSET");
        fs::write(folder.path().join("p.yaml"), bundle).unwrap();
        let text = format!("\u{FEFF}{AGENT}    secret: 007\n    policy_file: p.yaml\n");
        fs::write(&path, text.replace('\n', "\r\n")).unwrap();
        let entry = load(&path).unwrap().remove(0);
        assert_eq!((&*entry.id, &*entry.secret), ("picker", "007"));
        assert_eq!(entry.policy.as_deref(), Some(bundle));
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is_shown() {
        let with_secret = |rest: &str| format!("    secret: hunter2\n    {rest}");
        for (rest, cause) in [
            (String::new(), "`secret` is missing"),
            ("    secret: ''".into(), "`secret` must not be empty at line 4"),
            ("    secret: ${OTHER}".into(), "OTHER is not set at line 4"),
            ("    secret: ${KEY:-x}".into(), "${NAME} at line 4"),
            (with_secret("policy_fle: p.yaml"), "policy_fle"),
            (with_secret("policy_file: p.yaml"), "p.yaml"),
            (with_secret("policy:"), "line 5"),
            (with_secret("policy: ''"), "the bundle is empty"),
            (with_secret("policy: 'rulez: []'"), "rulez"),
            (with_secret("policy: a\n    policy_file: b"), "not both"),
            (with_secret("lease_timeout_seconds: 2m"), "number of seconds"),
            ("    secret: s\n  - {id: picker}".into(), "listed again at line 5"),
            ("    secret: s\n  - {id: b, webhook_url: x}".into(), "`webhook_url` must be"),
        ] {
            let message = read(&rest).err().expect(&rest);
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
