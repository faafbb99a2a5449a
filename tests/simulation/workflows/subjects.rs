//! Erasing subjects while their runs are being driven.

use checkrein::domain::agent::Edit;
use checkrein::domain::id::RunId;
use checkrein::domain::run::NewRun;
use checkrein::domain::step::Report;
use checkrein::engine::Result;

use super::book::{Hands, Promise};
use crate::client::Client;

const AGENT: &str = "forgetting";
const SUBJECTS: [&str; 3] = ["ana", "bo", "cy"];

/// A run whose start was acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Served {
    run: RunId,
    subject: &'static str,
    may_be_erased: bool,
    is_erased: bool,
}

pub async fn register(client: &Client) -> Result<()> {
    client.engine.save_agent(client.may(), AGENT.into(), Edit::default(), None).await.map(drop)
}

pub async fn serve(mut hands: Hands) -> Result<()> {
    let subject = SUBJECTS[hands.random.usize(..SUBJECTS.len())];
    let (client, new) =
        (&hands.client, NewRun { subject: Some(subject.into()), ..NewRun::default() });
    let run = client.engine.start_run(client.may(), AGENT, new, None).await?.run.id;
    // The last subject is never erased.
    let may_be_erased = subject != SUBJECTS[2];
    hands.book().served.push(Served { run, subject, may_be_erased, is_erased: false });
    match client.engine.log_step(client.may(), run, Report::default(), None).await {
        Err(error) if error.is_not_found() && may_be_erased => Ok(()),
        logged => logged.map(drop),
    }
}

pub async fn erase(mut hands: Hands) -> Result<()> {
    let (subject, before) = (SUBJECTS[hands.random.usize(..2)], hands.book().served.len());
    let erased = hands.client.engine.erase_subject(hands.client.may(), subject.into()).await?;
    let mut book = hands.book();
    book.served[..before].iter_mut().for_each(|own| own.is_erased |= own.subject == subject);
    if erased.runs > 0 {
        book.note("a subject is erased");
    }
    Ok(())
}

pub async fn audit(hands: &Hands) -> Result<()> {
    let all = hands.book().served.clone();
    for served in all {
        let holds = match hands.client.engine.run(hands.client.may(), served.run).await {
            Err(error) if error.is_not_found() => served.may_be_erased,
            found => found
                .map(|own| !served.is_erased && (served.may_be_erased || own.run.is_running()))?,
        };
        hands.book().expect(holds, Promise::Erasure, served);
    }
    Ok(())
}
