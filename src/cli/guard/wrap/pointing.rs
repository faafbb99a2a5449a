//! Pointing a program at the gateway, and taking away its other ways to a provider.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use clap::Args;
use reqwest::Url;
use serde_json::Value;

use crate::cli::Failure;
use crate::cli::guard::RUN_VARIABLE;
use crate::cli::guard::environment::without_keys;

/// A variable is a provider's credential if its name has one of these starts and one of these ends.
const VENDORS: [&str; 21] = [
    "AI_GATEWAY_",
    "ANTHROPIC_",
    "AWS_BEARER_TOKEN_",
    "AZURE_OPENAI_",
    "CEREBRAS_",
    "CLAUDE_CODE_",
    "CODEX_",
    "COHERE_",
    "DEEPSEEK_",
    "FIREWORKS_",
    "GEMINI_",
    "GOOGLE_API_",
    "GOOGLE_GENERATIVE_AI_",
    "GROQ_",
    "LITELLM_",
    "MISTRAL_",
    "OPENAI_",
    "OPENROUTER_",
    "PERPLEXITY_",
    "TOGETHER_",
    "XAI_",
];
const CREDENTIALS: [&str; 6] =
    ["_KEY", "_TOKEN", "_TOKEN_FILE", "_FILE_DESCRIPTOR", "_TOKEN_BEDROCK", "_CUSTOM_HEADERS"];
/// With any of these a client would not use the base URL that it is given.
const DETOURS: [&str; 12] = [
    "ANTHROPIC_UNIX_SOCKET",
    "AZURE_OPENAI_ENDPOINT",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
    "GOOGLE_GENAI_USE_ENTERPRISE",
    "GOOGLE_GENAI_USE_VERTEXAI",
    "OPENAI_API_TYPE",
];
/// A shorter key may be a word such as `none`, which other variables hold too.
const SHORTEST_KEY: usize = 12;
const LAUNCHERS: [&str; 6] = ["bunx", "env", "node", "npx", "pnpm", "pnpx"];

#[derive(Args)]
pub struct Providers {
    /// The provider, of the server's settings, for clients of OpenAI's APIs
    #[arg(long, value_name = "PROVIDER", default_value = "openai")]
    openai: String,
    /// The same for clients of Anthropic's
    #[arg(long, value_name = "PROVIDER", default_value = "anthropic")]
    anthropic: String,
    /// The same for clients of Gemini's
    #[arg(long, value_name = "PROVIDER", default_value = "gemini")]
    gemini: String,
}

impl Providers {
    /// `key` is for the run, and the program gets no other.
    pub fn command(
        &self,
        command_line: &[OsString],
        server: &Url,
        own_key: &str,
        run: &str,
        key: &str,
    ) -> Result<Command, Failure> {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let variables = env::vars_os().map(|(name, value)| (text(name), text(value)));
        let credentials = Vec::from_iter(variables.filter(|(name, _)| is_credential(name)));
        let values = credentials.iter().map(|(_, value)| value.trim());
        let secrets = values.filter(|value| value.len() >= SHORTEST_KEY).chain([own_key]);
        let mut command = without_keys(&command_line[0], &Vec::from_iter(secrets))?;
        for name in credentials.iter().map(|(name, _)| &**name).chain(DETOURS) {
            command.env_remove(name);
        }

        let root = server.as_str().trim_end_matches('/');
        let [openai, anthropic, gemini] = [&self.openai, &self.anthropic, &self.gemini]
            .map(|provider| format!("{root}/gateway/{provider}"));
        let openai = format!("{openai}/v1");
        command.envs([
            ("CHECKREIN_URL", root),
            ("CHECKREIN_KEY", key),
            (RUN_VARIABLE, run),
            ("OPENAI_BASE_URL", &openai),
            ("OPENAI_API_BASE", &openai),
            ("OPENAI_API_KEY", key),
            ("CODEX_API_KEY", key),
            ("ANTHROPIC_BASE_URL", &anthropic),
            ("ANTHROPIC_API_URL", &anthropic),
            ("GOOGLE_GEMINI_BASE_URL", &gemini),
            ("GEMINI_API_KEY", key),
        ]);
        // Some libraries read only the second, and Claude Code would stop to ask about it.
        let is_claude_code = position_of(command_line, ["claude", "claude-code"]).is_some();
        command.env(if is_claude_code { "ANTHROPIC_AUTH_TOKEN" } else { "ANTHROPIC_API_KEY" }, key);
        bypass_proxy(&mut command, server);
        command.args(&with_codex_setting(command_line, &openai)[1..]);
        Ok(command)
    }
}

fn is_credential(name: &str) -> bool {
    VENDORS.iter().any(|start| name.starts_with(start))
        && CREDENTIALS.iter().any(|end| name.ends_with(end))
}

/// A proxy would be handed the key in the clear, and could not reach a server on this machine.
fn bypass_proxy(command: &mut Command, server: &Url) {
    let set = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let proxies =
        ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    let has_proxy = proxies.into_iter().any(|name| set(name).is_some());
    let Some(host) = server.host_str().filter(|_| has_proxy && server.scheme() == "http") else {
        return;
    };
    for (name, other) in [("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")] {
        match set(name).or_else(|| set(other)) {
            Some(all) if all == "*" => command.env(name, all),
            Some(hosts) => command.env(name, format!("{hosts},{host}")),
            None => command.env(name, host),
        };
    }
}

/// Where a program of one of these names is: first, or after a launcher such as `npx`.
fn position_of<const N: usize>(command_line: &[OsString], names: [&str; N]) -> Option<usize> {
    let name = |word: &OsString| {
        let file = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
        // Less a package's version, or a file's extension.
        file.split(['@', '.']).next().unwrap_or_default().to_owned()
    };
    let words = if LAUNCHERS.contains(&&*name(&command_line[0])) { command_line.len() } else { 1 };
    command_line[..words].iter().position(|word| names.contains(&&*name(word)))
}

/// Codex reads its base URL from no variable.
fn with_codex_setting(command_line: &[OsString], base_url: &str) -> Vec<OsString> {
    let mut words = command_line.to_vec();
    if let Some(codex) = position_of(command_line, ["codex"]) {
        // Settings after a subcommand can replace all of those before it, so ours joins the last.
        let flags = words.iter().enumerate().skip(codex).take_while(|(_, word)| *word != "--");
        let is_setting = |word: &str| word.starts_with("-c") || word.starts_with("--config");
        let last = flags.filter(|(_, word)| is_setting(&word.to_string_lossy())).last();
        let at = last.map_or(codex + 1, |(at, _)| at);
        let setting = format!("openai_base_url={}", Value::from(base_url));
        words.splice(at..at, ["-c".into(), setting.into()]);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_codex_is_given_its_setting_and_beside_its_others() {
        for line in [
            "/usr/bin/codex OURS exec hello",
            "npx -y @openai/codex@0.177.4 OURS",
            "codex -c a=1 exec OURS --config=b=2 -- -c",
            "python codex -c a=1",
            "codexes exec",
        ] {
            let given = line.split(' ').filter(|word| *word != "OURS").map(OsString::from);
            let words = with_codex_setting(&Vec::from_iter(given), "U").join(" ".as_ref());
            assert_eq!(words, *line.replace("OURS", r#"-c openai_base_url="U""#));
        }
    }
}
