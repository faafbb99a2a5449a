//! What a key that is not an admin's may see of an agent's URLs.

use crate::support::*;

#[test]
fn only_an_admin_reads_a_url_whole() {
    let receiver = Receiver::scripted([Answer::HangUp]);
    let server = Launch::default().set("LOG_LEVEL", "debug").start();
    let url = |n| receiver.url().replace("://", "://hush:hush@") + &format!("/hush{n}?hush#hush");
    for n in [1, 2] {
        let config = supervised(json!({"name": "support", "approval_webhook_url": url(n)}));
        server.post("/agents", config).expect(if n == 1 { 201 } else { 200 });
        let endpoint = json!({"id": "support", "webhook_url": url(n), "secret": "hush"});
        server.post("/v0/agents", endpoint).created();
    }
    server.run().escalates(REFUND, refund(1));
    eventually("a failed attempt", || {
        let deliveries = server.get("/webhook-deliveries").ok();
        deliveries["deliveries"][0]["attempts"][0]["error"].as_str().map(drop)
    });
    server.get("/agents/support").ok().has(json!({"approval_webhook_url": url(2)}));
    server.get("/v0/agents/support").ok().has(json!({"webhook_url": url(2)}));

    let paths = "/agents /agents/support /agents/support/versions /v0/agents /v0/agents/support \
        /webhook-deliveries";
    let pages = "/ui/agents /ui/agents/support /ui/agents/support/settings \
        /ui/agents/support/history /ui/agents/support/bundle /ui/webhooks";
    for role in ["viewer", "approver", "agent"] {
        let client = server.as_role(role);
        let client = client.signed_in().with_key(client.key());
        for path in paths.split(' ').chain(pages.split(' ')) {
            assert!(!client.get(path).raw(200).contains("hush"), "{path} as {role}");
        }
    }
    assert!(!server.logs().contains("hush"));
}

#[test]
fn a_redacted_url_never_replaces_the_real_one() {
    let server = Server::new();
    let url = "https://hooks.example.com/services/hush";
    server.agent(json!({"approval_webhook_url": url}));
    let seen = server.as_role("viewer").get("/agents/support").ok();
    seen.has(json!({"approval_webhook_url": "https://***.example.com/***"}));
    server.put("/agents/support", seen).invalid("approval_webhook_url");
    server.get("/agents/support").ok().has(json!({"approval_webhook_url": url}));
}
