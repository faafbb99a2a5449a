//! Keys and tokens in well-known formats.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;

/// How each starts. `\w` and `\b` are ASCII, and `\a` is a letter or a digit.
const TOKENS: &[&str] = &[
    r"rel_[0-9a-f]{32}\b",                                  // Checkrein
    r"sk-(?:ant|proj|svcacct|admin|None|or|lf)-[\w-]{20}",  // Anthropic, OpenAI and others
    r"sk-\a{20}",                                           // OpenAI's older keys, DeepSeek
    r"(?:gsk_|xai-|pplx-|r8_)\a{36}",                       // Groq, xAI, Perplexity, Replicate
    r"(?:hf|api_org)_\a{30}",                               // Hugging Face
    r"lsv2_(?:pt|sk)_[0-9a-f]{32}",                         // LangSmith
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",               // AWS
    r"AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.[\w.-]{30}",     // Google
    r"gh[pousr]_\a{36}|github_pat_\w{40}",                  // GitHub
    r"gl(?:pat|ptt|dt|rt|cbt|ft|oas|soat|agent)-[\w-]{20}", // GitLab
    r"(?:xox[abeprs]|xapp)-[0-9][\w-]{10}",                 // Slack
    r"hooks\.slack\.com/(?:services|workflows|triggers)/[\w/]{30,}",
    r"discord(?:app)?\.com/api/webhooks/[0-9]+/[\w-]{60}",
    r"[sr]k_(?:live|test)_\a{16}|whsec_[\w+/]{24,}=*", // Stripe, Standard Webhooks
    r"sq0(?:atp|csp)-[\w-]{22}|shp(?:at|ca|pa|ss)_[0-9a-f]{32}", // Square, Shopify
    r"npm_\a{36}|pypi-AgE[\w-]{50}|dckr_pat_[\w-]{27}", // npm, PyPI, Docker Hub
    r"SG\.[\w-]{16,}\.[\w-]{32}",                      // SendGrid
    r"do[opr]_v1_[0-9a-f]{64}|dapi[0-9a-f]{32}\b",     // DigitalOcean, Databricks
    r"hv[sb]\.[\w-]{24}|AGE-SECRET-KEY-1[A-Z0-9]{58}", // Vault, age
    r"lin_api_\a{40}|ntn_\a{40}|ATATT3[\w=-]{100,}",   // Linear, Notion, Atlassian
    r"sbp_[0-9a-f]{40}|sb_secret_[\w-]{20}",           // Supabase
    r"eyJ[\w-]{8,}\.ey[\w-]{8,}\.[\w-]{8}",            // A signed JWT
];

/// Secrets that are known by what is around them. The group is the secret.
const IN_CONTEXT: &[&str] = &[
    // Without its last line, a key runs to the end of the text.
    r"(-----BEGIN[A-Z0-9 ]* PRIVATE KEY(?: BLOCK)?-----(?s:.*?)(?:-----END[A-Z0-9 ]*-----|$))",
    // A URL's password, but not `${NAME}`, `$NAME`, `<name>`, `***` or our own marker.
    r#"://[^\s/:@?#"]*:((?:[^\s/@?"$<{*\[]|\$[a-z0-9])[^\s/@?"]*)@"#,
    r#"(?i-u:secret_?access_?key)[\\"' ]*[=:][\\"' ]*([\w/+]{40,})"#,
    r"AccountKey=([\w/+]{86}==)",
];

static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    // A token starts a word, which it also does after an escape such as `\n` or `%20`. It runs to
    // the end of the word, so that no search goes over the same text as the one before.
    let tokens = TOKENS.join("|");
    let token = format!(r"(?:\b|_|\\[nrt]|%[0-9A-F]{{2}})((?:{tokens})[\w-]*(?:\.+[\w-]+)*)");
    let in_ascii = |pattern: &&str| {
        let pattern = pattern.replace(r"\w", "[[:word:]]").replace(r"\a", "[[:alnum:]]");
        pattern.replace(r"\b", r"(?-u:\b)")
    };
    let patterns: Vec<_> = [&*token].iter().chain(IN_CONTEXT).map(in_ascii).collect();
    Regex::new_many(&patterns).expect("the patterns are valid")
});

pub(super) fn find(text: &str, from: usize) -> Option<Range<usize>> {
    let whole = SECRETS.find(Input::new(text).range(from..))?;
    let mut groups = SECRETS.create_captures();
    SECRETS.captures(Input::new(text).range(whole.range()), &mut groups);
    Some(groups.get_group(1).unwrap_or(whole.span()).range())
}
