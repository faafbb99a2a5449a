//! Guessing what a misspelt field or setting was meant to be.

/// On the Jaro-Winkler scale, where unrelated words score about a half.
const LEAST_LIKENESS: f64 = 0.8;

/// A question that names the nearest of `known`, if any is near.
pub fn suggest(given: &str, known: &[&str]) -> Option<String> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let given = plain(given);
    let rated = known.iter().map(|name| (strsim::jaro_winkler(&given, &plain(name)), name));
    let near = rated.filter(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    near.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| format!("did you mean `{name}`?"))
}
