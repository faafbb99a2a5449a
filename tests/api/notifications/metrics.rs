//! Spend, budgets and waiting approvals in `/metrics`.

use super::*;

/// A scrape, once it has `line`.
#[track_caller]
fn scrape(client: &Client, line: &str) -> String {
    let text = || client.get("/metrics").raw(200).to_owned();
    eventually(line, || Some(text()).filter(|text| text.lines().any(|own| own == line)))
}

#[test]
fn names_are_shown_only_to_a_key_of_their_own_project() {
    let server = Server::new();
    let run = server.run_of(supervised(merged(monthly_usd(10.0), json!({"name": "o\"wn\\\n"}))));
    let stranger = server.new_project();
    stranger.run_of(json!({"name": "theirs"})).spend(5, 0.5).ok();
    run.spend(100, 2.5).ok();
    [1, 2].map(|n| run.escalates(REFUND, refund(n)))[0].approve().ok();
    run.escalates(REFUND, refund(3));
    server.crash();

    for client in [server.without_key(), server.with_key("wrong"), server.for_agent("o\"wn\\\n")] {
        let text = scrape(&client, "checkrein_approvals_waiting 2.0");
        assert!(!text.contains("agent=") && !text.contains("theirs"), "{text}");
        scrape(&client, "checkrein_budget_use_max_ratio 0.25");
    }
    let (viewer, agent) = (server.as_role("viewer"), r#"agent="o\"wn\\\n""#);
    scrape(&viewer, &format!("checkrein_agent_approvals_waiting{{{agent}}} 2.0"));
    let budget =
        format!(r#"checkrein_agent_budget_use_ratio{{{agent},period="monthly",per="agent"}} 0.25"#);
    assert!(!scrape(&viewer, &budget).contains("theirs"));
    // Unless midnight has just passed.
    if run.trace()["started_at"].time().date_naive() == chrono::Utc::now().date_naive() {
        scrape(&server.without_key(), "checkrein_spend_today_usd 3.0");
        let text = scrape(&stranger, r#"checkrein_agent_spend_today_tokens{agent="theirs"} 5.0"#);
        assert!(!text.contains(agent), "{text}");
    }
}

#[test]
fn the_series_are_bounded_however_many_agents_and_subjects_there_are() {
    let server = Server::new();
    together(10, |n| {
        (0..21).for_each(|m| drop(server.agent(json!({"name": format!("a-{n}-{m}")}))))
    });
    server.agent(json!({"budgets": [{"period": "monthly", "per": "subject", "max_tokens": 100}]}));
    (1..=50).for_each(|n| {
        drop(server.start(json!({"subject": format!("customer-{n}")})).spend(n, 0.0))
    });
    let most =
        r#"checkrein_agent_budget_use_ratio{agent="support",period="monthly",per="subject"} 0.5"#;
    let text = scrape(&server, most);
    assert_eq!(text.matches("checkrein_agent_approvals_waiting{").count(), 201);
    assert!(!text.contains("customer"));
}
