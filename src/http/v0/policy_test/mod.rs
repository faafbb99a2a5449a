//! `POST /v0/policies/{agent}/test`: trying a bundle on cases, or on an execution's steps.

mod report;
mod request;

use self::report::Recorded;
pub(super) use self::report::Report;
pub(super) use self::request::REQUEST;
use self::request::Request;
use super::signed::uuid;
use crate::domain::access::Administer;
use crate::domain::guard::bundle::Bundle;
use crate::engine::Viewer;
use crate::http::ApiError;
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, written};
use crate::http::response::sending::{JSON, whole};
use crate::memory::Use;

pub(super) async fn test_policy(mut call: Authorized<Administer>) -> Answer {
    let (Request { bundle, execution_id, cases }, _) = call.body("test", request::parse).await?;
    let (engine, reader) = (call.engine(), call.caller.read());
    let agent = engine.agent(reader, &call.name()).await?.agent;
    let mut rules = engine.rules(reader, &call.name()).await?;
    let memory = engine.memory_of(call.caller.project);
    let steps = match execution_id {
        Some(id) => {
            let (viewer, id) = (Viewer::Key(reader), uuid("execution_id", &id)?);
            let (execution, steps) = engine.execution_steps(viewer, id, Default::default()).await?;
            let mut charge = memory.empty(Use::Requests);
            let reading = steps.piece(move |steps| {
                let mut all = Vec::new();
                for step in steps {
                    let step = Recorded::from(&step?);
                    charge.grow(step.bytes())?;
                    all.push(step);
                }
                Ok((all, charge))
            });
            Some((execution, reading.await?.0))
        }
        None => None,
    };
    if steps.as_ref().is_some_and(|(execution, _)| execution.run.agent != agent.id) {
        return Err(ApiError::invalid("`execution_id` is an execution of another agent".into()));
    }
    let now = engine.now();
    let report = engine.compute(move || {
        if let Some(text) = bundle {
            let bundle = memory
                .compile(|| Bundle::compile(&text))?
                .map_err(|why| ApiError::invalid(format!("`bundle`: {why}")))?;
            rules = rules.with(rules.tools().clone(), Some(bundle.into()));
        }
        if rules.bundle().is_none() {
            return Err(ApiError::invalid("this agent has no bundle; send one as `bundle`".into()));
        }
        Ok(written(&match steps {
            None => Report::of_cases(rules, &cases, now),
            Some((_, (steps, _charge))) => Report::of_steps(&rules, steps.into_iter()),
        }))
    });
    Ok(whole(JSON, report.await??))
}
