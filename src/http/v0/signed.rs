//! Requests that an agent has signed, and ids as this API reads them.

use std::ops::Deref;
use std::str::FromStr;

use actix_web::http::header::{HeaderMap, HeaderName};

use super::signature::{Scheme, Signed, verify};
use crate::domain;
use crate::domain::access::Read;
use crate::domain::execution::Lease;
use crate::domain::json::shorten;
use crate::engine::{Engine, Signer, Viewer};
use crate::http::ApiError;
use crate::http::fields::no_fields;
use crate::http::openapi::{Operation, Proof, kind};
use crate::http::request::authorized::{authenticate, key_in_headers};
use crate::http::request::incoming::{Incoming, LARGE_BODY, text_of};
use crate::http::server::router::Admit;

const AGENT: HeaderName = HeaderName::from_static("rebuno-agent-id");
const SIGNATURE: HeaderName = HeaderName::from_static("rebuno-signature");
const DISPATCH: HeaderName = HeaderName::from_static("rebuno-dispatch-id");
const ATTEMPT: HeaderName = HeaderName::from_static("rebuno-dispatch-attempt");

/// An unknown agent gets this message too, so that it does not reveal which agents exist.
const MISMATCH: &str = "the signature does not match that agent's secret";

/// A request that an agent must have signed. A signature covers the body, so `signed` checks it.
pub(super) struct FromAgent<const NEEDS_LEASE: bool>(Incoming);

pub(super) type WithLease = FromAgent<true>;
pub(super) type WithOrWithoutLease = FromAgent<false>;

/// A request that has a key or a signature.
pub(super) struct FromViewer(WithOrWithoutLease);

/// Here an id that is no UUID is a bad request, not an unknown one.
pub(super) fn uuid<I: FromStr<Err = domain::Error>>(name: &str, text: &str) -> Result<I, ApiError> {
    text.parse().map_err(|_| {
        ApiError::invalid(format!("`{name}` must be a UUID, not `{}`", shorten(text, 40)))
    })
}

pub(super) fn path_id<I: FromStr<Err = domain::Error>>(
    call: &Incoming,
    name: &str,
) -> Result<I, ApiError> {
    uuid(name, call.segment(name).unwrap_or_default())
}

pub(super) fn agent_name(headers: &HeaderMap) -> &str {
    headers.get(AGENT).and_then(|name| str::from_utf8(name.as_bytes()).ok()).unwrap_or_default()
}

fn refused(why: &str) -> ApiError {
    ApiError::unauthorized("Invalid signature", why)
}

fn signer(engine: &Engine, request: &Signed, needs_lease: bool) -> Result<Signer, ApiError> {
    let (mut why, now) = (MISMATCH, engine.now());
    let signer = engine.signer(agent_name(request.headers), |secret| {
        let scheme = verify(request, secret, now).map_err(|problem| why = problem).ok()?;
        Some(scheme == Scheme::Request)
    });
    let signer = signer.ok_or_else(|| refused(why))?;
    let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let lease = match (text(DISPATCH), text(ATTEMPT)) {
        (None, None) if !needs_lease => None,
        (dispatch, attempt) => {
            let dispatch = uuid("Rebuno-Dispatch-Id", dispatch.unwrap_or_default())?;
            let attempt =
                attempt.and_then(|attempt| attempt.parse().ok()).filter(|attempt| *attempt > 0);
            let cure = "`Rebuno-Dispatch-Attempt` must be the attempt's number, from 1";
            Some(Lease {
                dispatch,
                attempt: attempt.ok_or_else(|| ApiError::invalid(cure.into()))?,
            })
        }
    };
    Ok(signer.with_lease(lease))
}

impl<const NEEDS_LEASE: bool> Admit for FromAgent<NEEDS_LEASE> {
    fn admit(incoming: Incoming) -> Result<Self, ApiError> {
        Ok(Self(incoming))
    }

    fn describe(operation: Operation) -> Operation {
        operation
            .proved_by(Proof::Signature)
            .header("Rebuno-Dispatch-Id", NEEDS_LEASE, kind::id())
            .header("Rebuno-Dispatch-Attempt", NEEDS_LEASE, kind::between(1, u32::MAX))
            .fails(if NEEDS_LEASE { &[403, 409] } else { &[403] })
    }
}

impl Admit for FromViewer {
    fn admit(incoming: Incoming) -> Result<Self, ApiError> {
        Ok(Self(FromAgent(incoming)))
    }

    fn describe(operation: Operation) -> Operation {
        operation.keyed::<Read>().proved_by(Proof::Signature).fails(&[403])
    }
}

impl<const NEEDS_LEASE: bool> Deref for FromAgent<NEEDS_LEASE> {
    type Target = Incoming;

    fn deref(&self) -> &Incoming {
        &self.0
    }
}

impl Deref for FromViewer {
    type Target = Incoming;

    fn deref(&self) -> &Incoming {
        &self.0
    }
}

impl<const NEEDS_LEASE: bool> FromAgent<NEEDS_LEASE> {
    /// Reads the body, checks the signature over it, and only then parses it.
    pub(super) async fn signed<T: Send + 'static>(
        &mut self,
        parse: impl FnOnce(&str) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(Signer, T), ApiError> {
        self.verified(parse).await.inspect(|(signer, _)| self.identify(signer.party()))
    }

    async fn verified<T: Send + 'static>(
        &mut self,
        parse: impl FnOnce(&str) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(Signer, T), ApiError> {
        if !self.request.headers().contains_key(SIGNATURE) {
            return Err(refused("sign the request with `Rebuno-Agent-Id` and `Rebuno-Signature`"));
        }
        // Before the body, so that an unknown sender cannot make the server hold one.
        if !self.engine().knows_signer(agent_name(self.request.headers())) {
            return Err(refused(MISMATCH));
        }
        let (body, depth) = (self.0.read().await?, self.limits().json_depth);
        let check = move |engine: &Engine, request: &Signed| {
            Ok((signer(engine, request, NEEDS_LEASE)?, parse(text_of(request.body, depth)?)?))
        };
        let (method, headers) = (self.request.method().as_str(), self.request.headers());
        let path_and_query =
            self.request.uri().path_and_query().map_or("", |target| target.as_str());
        if body.len() <= LARGE_BODY {
            return check(self.engine(), &Signed { method, path_and_query, headers, body: &body });
        }
        let (engine, headers) = (self.engine().clone(), headers.clone());
        let (method, target) = (method.to_owned(), path_and_query.to_owned());
        let check = move || {
            check(
                &engine,
                &Signed {
                    method: &method,
                    path_and_query: &target,
                    headers: &headers,
                    body: &body,
                },
            )
        };
        Box::pin(self.engine().parse(check)).await?
    }
}

impl FromViewer {
    pub(super) async fn viewer(&mut self) -> Result<Viewer, ApiError> {
        if [AGENT, SIGNATURE].iter().any(|name| self.request.headers().contains_key(name)) {
            return Ok(Viewer::Agent(self.0.signed(no_fields).await?.0));
        }
        Ok(Viewer::Key(authenticate(&self.0, key_in_headers(&self.request))?))
    }
}
