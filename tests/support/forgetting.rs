//! Looking everywhere for a text that the server should not have.

use super::{Expect, Launch, Server, eventually};

const LISTS: [&str; 15] = [
    "/agent-runs",
    "/agent-runs/export",
    "/agent-approvals",
    "/v0/executions",
    "/v0/approvals",
    "/executions",
    "/keys",
    "/audit",
    "/webhook-deliveries",
    "/agents",
    "/agents/support/spend",
    "/usage?group_by=agent,subject,model,day",
    "/tool-calls",
    "/metrics",
    "/backup",
];

const SEARCHED: [(&str, &str); 5] = [
    ("/tool-calls", "calls"),
    ("/agent-runs", "runs"),
    ("/agent-approvals", "approvals"),
    ("/v0/executions", "executions"),
    ("/executions", "executions"),
];

impl Launch {
    pub fn wiping_at_once(self) -> Self {
        self.set("WIPE_AFTER_SECONDS", "0")
    }
}

impl Server {
    /// The paths whose answers hold `text`.
    pub fn answers_with(&self, text: &str) -> Vec<String> {
        let mut paths = Vec::from(LISTS.map(String::from));
        for execution in self.get("/v0/executions").ok()["executions"].list() {
            let id = execution["id"].string();
            paths.extend(
                ["steps", "events", "previous"].map(|own| format!("/v0/executions/{id}/{own}")),
            );
            paths.push(format!("/agent-runs/{id}"));
        }
        paths.retain(|path| {
            let reply = self.get(path);
            assert!(reply.status == 200 || path.ends_with("/spend"), "{reply:?}");
            reply.text.contains(text)
        });
        paths
    }

    /// No answer, backup or log line holds `text`, no search finds it, and it leaves the data folder.
    #[track_caller]
    pub fn forgets(&self, text: &str) {
        assert_eq!(self.answers_with(text), [""; 0], "{text}");
        assert!(!self.logs().contains(text));
        let words = Vec::from_iter(text.split(|own: char| !own.is_alphanumeric())).join("+");
        for (list, plural) in SEARCHED {
            let found = self.get(&format!("{list}?q={words}")).ok();
            assert!(found[plural].list().is_empty(), "{list} finds {text}: {found}");
        }
        eventually("it to leave the data folder", || (!self.has_on_disk(text)).then_some(()));
    }
}
