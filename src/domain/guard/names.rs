//! Which registered tool a called name means.

use std::borrow::Cow;

use foldhash::HashMap;
use icu_normalizer::DecomposingNormalizerBorrowed;
use icu_properties::props::{BinaryProperty, Dash, EnumeratedProperty, GeneralCategory};

use crate::domain::visible::Unseen;

const MCP_PREFIX: &str = "mcp__";
const MCP_SEPARATOR: &str = "__";

/// The namespaces in which models are shown their tools, and which they sometimes repeat.
const MODEL_PREFIXES: [&str; 4] = ["functions.", "functions:", "default_api.", "default_api:"];

/// Claude Code's own tools, which no MCP server provides.
const BUILT_IN: &str = "Agent Artifact AskUserQuestion Bash CronCreate CronDelete CronList Edit \
    EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep ListAgents LSP Monitor \
    MultiEdit NotebookEdit PowerShell Projects PushNotification Read RemoteTrigger ScheduleWakeup \
    SendMessage Skill Task TaskCreate TaskGet TaskList TaskStop TaskUpdate TodoWrite ToolSearch \
    WebFetch WebSearch Workflow Write";

/// Each holds the position of a registered tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Tool(usize),
    NearMiss(usize),
    Unknown,
}

#[derive(Debug, Default)]
pub struct Names {
    exact: HashMap<Box<str>, usize>,
    folded: HashMap<String, (Box<str>, usize)>,
    longest_folded: usize,
    /// Names such as `admin.delete`, by the spelling that hosts give them: `admin_delete`.
    respelt: HashMap<String, usize>,
}

impl Names {
    /// Fails with the position of an earlier name that this one could be taken for.
    pub fn insert(&mut self, name: &str, position: usize) -> Result<(), usize> {
        let folded = fold(name);
        self.longest_folded = self.longest_folded.max(folded.len());
        self.exact.insert(name.into(), position);
        if !name.chars().all(hosts_keep) {
            self.respelt.insert(name.replace(|letter| !hosts_keep(letter), "_"), position);
        }
        self.folded.insert(folded, (name.into(), position)).map_or(Ok(()), |(_, other)| Err(other))
    }

    pub fn find(&self, called: &str) -> Match {
        match self.exact.get(called) {
            Some(&position) => Match::Tool(position),
            None if self.exact.is_empty() => Match::Unknown,
            None => self.find_inexact(called),
        }
    }

    fn find_inexact(&self, called: &str) -> Match {
        let name = without_model_prefix(called);
        if let Some(&position) = self.exact.get(name) {
            return Match::Tool(position);
        }
        let plain = normalized(called);
        let bare = without_model_prefix(&plain);
        let spellings = [&*plain, bare, without_debris(bare)];
        let mut distinct = (0..3).filter(|&at| at == 0 || spellings[at] != spellings[at - 1]);
        let found = distinct.find_map(|at| self.find_ending(name, spellings[at]));
        match found {
            Some(tool @ Match::Tool(_)) => tool,
            _ => self.find_respelt(name).or(found).unwrap_or(Match::Unknown),
        }
    }

    /// Both a server's name and a tool's may hold `__`, so every ending is tried, longest first.
    fn find_ending(&self, called: &str, normalized: &str) -> Option<Match> {
        let (mut folded, mut starts) = (String::with_capacity(normalized.len()), Vec::new());
        for piece in normalized.split(MCP_SEPARATOR) {
            if starts.last() != Some(&folded.len()) {
                starts.push(folded.len());
            }
            fold_onto(&mut folded, piece);
        }
        if starts.get(1).is_some_and(|&end| folded[..end] == *"mcp") {
            // The ending straight after the prefix has no server, so it is the last resort.
            starts[1..].rotate_left(1);
        } else {
            starts.truncate(1);
        }
        let endings = starts.into_iter().map(|start| &folded[start..]);
        let endings = endings.filter(|ending| ending.len() <= self.longest_folded);
        endings.filter_map(|ending| self.folded.get(ending)).find_map(|(name, position)| {
            if mcp_tools(called).any(|tool| tool == &**name) {
                return Some(Match::Tool(*position));
            }
            let is_other_tool = mcp_tools(called).next().is_some()
                && called.chars().all(hosts_keep)
                && BUILT_IN.split(' ').any(|built_in| built_in == &**name);
            (!is_other_tool).then_some(Match::NearMiss(*position))
        })
    }

    fn find_respelt(&self, called: &str) -> Option<Match> {
        mcp_tools(called).find_map(|tool| self.respelt.get(tool)).copied().map(Match::Tool)
    }
}

/// Each tool that `mcp__server__tool` could name, longest first.
fn mcp_tools(called: &str) -> impl Iterator<Item = &str> {
    let rest = called.strip_prefix(MCP_PREFIX).unwrap_or_default();
    (1..rest.len()).filter_map(|at| rest.get(at..)?.strip_prefix(MCP_SEPARATOR))
}

/// Providers allow only these in a tool's name, so hosts write `_` for any other character.
fn hosts_keep(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

pub fn without_model_prefix(name: &str) -> &str {
    MODEL_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

/// Drops what open models' servers leave after a name: `<|channel|>commentary`, `()` or `:0`.
fn without_debris(name: &str) -> &str {
    let name = name.split(['<', '(']).next().unwrap_or(name);
    match name.rsplit_once(':') {
        Some((name, index)) if index.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => name,
    }
}

/// Claude Code has three tools that run a `command`. Rules that were written for `Bash` alone also
/// bind the other two, or a model would only have to switch tools.
pub fn main_shell_for(called: &str) -> Option<&'static str> {
    matches!(called, "Monitor" | "PowerShell").then_some("Bash")
}

/// The plain forms of a name that no registered tool has: without what is invisible, in lower
/// case, and without its server.
pub fn spellings(called: &str) -> impl Iterator<Item = String> {
    let plain = normalized(called);
    let plain = without_debris(without_model_prefix(&plain));
    let names = mcp_tools(plain).chain([plain]);
    Vec::from_iter(names.flat_map(|name| [name.to_owned(), name.to_lowercase()])).into_iter()
}

/// What a name with a namespace, a server, debris or invisible characters stands for, if it has any.
pub fn plain_name(called: &str) -> Option<String> {
    let visible = normalized(called);
    let bare = without_debris(without_model_prefix(&visible));
    let plain = mcp_tools(bare).next().unwrap_or(bare);
    (plain != called).then(|| plain.to_owned())
}

pub fn is_blank(name: &str) -> bool {
    fold(name).is_empty()
}

/// With plain letters for compatibility forms such as `ｒ` and `ﬁ`, and nothing that is invisible.
fn normalized(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return name.into();
    }
    let is_visible = |letter: &char| {
        use GeneralCategory::{PrivateUse, Unassigned};
        Unseen::of(*letter).is_none()
            && !matches!(GeneralCategory::for_char(*letter), PrivateUse | Unassigned)
            && *letter != char::REPLACEMENT_CHARACTER
    };
    let visible = name.chars().filter(is_visible);
    let letters = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(visible);
    letters.filter(|letter| *letter != ' ').collect()
}

fn fold(name: &str) -> String {
    let mut folded = String::new();
    fold_onto(&mut folded, &normalized(name));
    folded
}

/// Drops case and separators from a normalized name.
fn fold_onto(folded: &mut String, name: &str) {
    for letter in name.chars() {
        match letter {
            '-' | '_' => {}
            '!'..='~' => folded.push(letter.to_ascii_lowercase()),
            _ if Dash::for_char(letter) => {}
            // Through upper case, which joins the likes of `ß` and `ss`.
            _ => folded.extend(letter.to_uppercase().flat_map(char::to_lowercase)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Match::{NearMiss, Tool, Unknown};
    use super::*;

    #[test]
    fn a_name_means_the_longest_registered_ending() {
        let mut names = Names::default();
        let registered = ["issue_refund", "mcp__bank__issue_refund", "run", "admin__run", "_x"];
        (0..).zip(registered).for_each(|(position, name)| names.insert(name, position).unwrap());
        for (called, expected) in [
            ("issue_refund", Tool(0)),
            ("mcp__billing__issue_refund", Tool(0)),
            ("mcp__eu__billing__issue_refund", Tool(0)),
            ("mcp__billing___issue_refund", Tool(0)),
            ("mcp__issue__issue_refund", Tool(0)),
            ("mcp__bank__issue_refund", Tool(1)),
            ("mcp__s__run", Tool(2)),
            ("mcp__admin__run", Tool(2)),
            ("mcp__s__admin__run", Tool(3)),
            ("mcp__s___x", Tool(4)),
            ("issue-refund", NearMiss(0)),
            ("Issue_Refund", NearMiss(0)),
            ("issueRefund", NearMiss(0)),
            (" issue refund\n", NearMiss(0)),
            ("iſsue_refund\u{200B}", NearMiss(0)),
            ("mcp__billing__issueRefund", NearMiss(0)),
            ("mcp__eu__billing__issue__refund", NearMiss(0)),
            ("mcp__billing__issue_refund__", NearMiss(0)),
            ("MCP__billing__issue_refund", NearMiss(0)),
            ("mcp__issue_refund", NearMiss(0)),
            ("mcp____issue_refund", NearMiss(0)),
            ("mcp__Bank__issue_refund", NearMiss(1)),
            ("functions.issue_refund", Tool(0)),
            ("default_api:mcp__billing__issue_refund", Tool(0)),
            ("functions.issueRefund", NearMiss(0)),
            ("functions.issue_refund:0", NearMiss(0)),
            ("issue_refund<|channel|>commentary", NearMiss(0)),
            ("issue_refund()", NearMiss(0)),
            ("ｉｓｓｕｅ＿ｒｅｆｕｎｄ", NearMiss(0)),
            ("𝐢ssue\u{2011}refund", NearMiss(0)),
            ("mcp＿＿billing＿＿issue_refund", NearMiss(0)),
            ("issue_refund:all", Unknown),
            ("lookup_order", Unknown),
            ("mcp__billing__reissue_refund", Unknown),
            ("billing__issue_refund", Unknown),
            ("", Unknown),
        ] {
            assert_eq!(names.find(called), expected, "{called}");
        }
    }

    fn registered(all: &[&str]) -> Names {
        let mut names = Names::default();
        (0..).zip(all).for_each(|(position, name)| names.insert(name, position).unwrap());
        names
    }

    #[test]
    fn no_invisible_character_at_any_place_makes_another_name() {
        let names = registered(&["refund"]);
        let reported = ['\u{2062}', '\u{202e}', '\u{2066}', '\u{fe0f}', '\u{34f}', '\u{e0041}'];
        let unseen = ('\0'..'\u{e1000}').filter(|letter| Unseen::of(*letter).is_some());
        let mut random = fastrand::Rng::with_seed(45);
        for letter in unseen.chain(reported).chain(['\u{3164}', '\u{2800}', '\u{ffff}']) {
            assert_eq!(names.find(&format!("refund{letter}")), NearMiss(0), "{letter:?}");
            let mut called = String::from("mcp__s__refund");
            called.insert(random.usize(..=called.len()), letter);
            assert_ne!(names.find(&called), Unknown, "{called:?}");
        }
    }

    #[test]
    fn accents_tell_names_apart_however_they_are_encoded() {
        let names = registered(&["résumé", "resume"]);
        assert_eq!(names.find("re\u{301}sume\u{301}"), NearMiss(0));
    }

    #[test]
    fn a_servers_tool_is_no_misspelling_of_a_built_in_one() {
        let names = registered(&["WebSearch", "Read", "search", "admin.delete"]);
        for (called, expected) in [
            ("mcp__finder__web_search", Unknown),
            ("mcp__files__read", Unknown),
            ("mcp__web__search", Tool(2)),
            ("mcp__finder__WebSearch", Tool(0)),
            ("mcp__finder__WebSearch\u{2062}", NearMiss(0)),
            ("web_search", NearMiss(0)),
            ("mcp__crm__admin_delete", Tool(3)),
        ] {
            assert_eq!(names.find(called), expected, "{called}");
        }
    }
}
