//! Being started by `npx`.

/// npx runs a command through `sh -c`, and passes SIGTERM only to that shell. Debian's dies of it
/// and would leave a server running, so the server asks for the signal when its parent goes.
pub fn stop_with_it() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Signal, set_parent_process_death_signal};

        let variable = |name| std::env::var(name).unwrap_or_default();
        if variable("npm_lifecycle_event") == "npx"
            && variable("npm_lifecycle_script").trim_matches(['"', '\'']) == "checkrein"
        {
            let _ = set_parent_process_death_signal(Some(Signal::TERM)); // It serves all the same.
        }
    }
}
