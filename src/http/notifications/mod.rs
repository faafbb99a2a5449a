//! Notification channels, the deliveries of every outbox, and Slack's buttons.

mod bodies;
mod channels;
mod deliveries;
mod edit;
mod slack;

pub use self::bodies::{announcement_body, test_body};
pub(super) use self::channels::channel_json;
use self::channels::{ChannelView, TestView};
use self::deliveries::DeliveryView;
use super::request::query::PAGING;
use super::response::respond::Deleted;
use super::server::router::Routes;

pub(super) fn routes(routes: &mut Routes) {
    routes.post("/channels", channels::create, "Create a notification channel", |op| {
        let body = edit::CHANNEL.schema_requiring(&["name", "type"]);
        op.body(body).gives::<ChannelView>(201).fails(&[409])
    });
    routes.get("/channels", channels::list, "List notification channels", |op| {
        op.query(&[]).gives_list::<ChannelView>("channels")
    });
    routes.get("/channels/{channel}", channels::show, "Get a channel", |op| {
        op.gives::<ChannelView>(200)
    });
    routes.patch("/channels/{channel}", channels::edit, "Change the fields given", |op| {
        op.takes(&edit::CHANNEL).gives::<ChannelView>(200).fails(&[409])
    });
    routes.delete("/channels/{channel}", channels::delete, "Delete a channel", |op| {
        op.gives::<Deleted>(200)
    });
    routes.post("/channels/{channel}/test", channels::test, "Send a test message", |op| {
        op.gives::<TestView>(200)
    });
    routes.get("/webhook-deliveries", deliveries::list, "List deliveries", |op| {
        op.query(&deliveries::LIST).query(&PAGING).gives_page::<DeliveryView>("deliveries")
    });
    routes.post(
        "/webhook-deliveries/{delivery}/send",
        deliveries::send_now,
        "Send a delivery now, even one that has failed",
        |op| op.gives::<DeliveryView>(200),
    );
    routes.post("/slack/actions", slack::act, "Take a click that Slack has signed", |op| {
        op.gives_nothing(200).fails(&[401, 403, 409, 503])
    });
}
