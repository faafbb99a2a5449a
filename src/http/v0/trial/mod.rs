//! `POST /v0/policies/{agent}/test`: trying a bundle on cases, or on an execution's steps.

mod judging;
mod request;

pub(super) use self::judging::Report;
use self::judging::{Recorded, Trial};
pub(super) use self::request::REQUEST;
use self::request::Request;
use super::signed::uuid;
use crate::domain::access::Administer;
use crate::domain::agent::AgentConfig;
use crate::domain::bundle::Bundle;
use crate::domain::guard::Toolbox;
use crate::engine::Viewer;
use crate::http::ApiError;
use crate::http::authorized::Authorized;
use crate::http::respond::{Answer, written};
use crate::http::sending::{JSON, whole};

pub(super) async fn test_policy(mut call: Authorized<Administer>) -> Answer {
    let (Request { bundle, execution_id, cases }, _) = call.body("test", request::parse).await?;
    let (engine, reader) = (call.engine(), call.caller.read());
    let AgentConfig { agent, tools } = engine.agent(reader, &call.name()).await?;
    let text = bundle.or_else(|| agent.settings.bundle.as_deref().map(String::from));
    let text = text.ok_or_else(|| {
        ApiError::invalid("this agent has no bundle; send one as `bundle`".into())
    })?;
    let steps = match execution_id {
        Some(id) => {
            let (viewer, id) = (Viewer::Key(reader), uuid("execution_id", &id)?);
            let (execution, steps) = engine.execution_steps(viewer, id, Default::default()).await?;
            Some((execution, steps.all().await?))
        }
        None => None,
    };
    if steps.as_ref().is_some_and(|(execution, _)| execution.run.agent != agent.id) {
        return Err(ApiError::invalid("`execution_id` is an execution of another agent".into()));
    }
    let now = engine.now();
    let report = engine.compute(move || {
        let bundle =
            Bundle::compile(&text).map_err(|why| ApiError::invalid(format!("`bundle`: {why}")))?;
        let trial = Trial { bundle, toolbox: Toolbox::reopen(tools), agent: agent.settings.name };
        Ok::<_, ApiError>(written(&match steps {
            None => trial.on_cases(&cases, now),
            Some((_, steps)) => {
                trial.on_recorded(&Vec::from_iter(steps.iter().map(Recorded::from)))
            }
        }))
    });
    Ok(whole(JSON, report.await??))
}
