//! A request whose key has been checked: the one argument of every handler that takes a key.

use std::ops::{Deref, DerefMut};

use actix_web::HttpRequest;
use actix_web::http::header::{AUTHORIZATION, HeaderName};

use super::incoming::{Incoming, LARGE_BODY, text_of};
use crate::domain::access::{May, Permission};
use crate::domain::id::Id;
use crate::domain::record::Idempotency;
use crate::engine::Party;
use crate::http::ApiError;
use crate::http::dashboard::caller_of_script;
use crate::http::fields::no_fields;
use crate::http::openapi::Operation;
use crate::http::server::router::Admit;

const KEY: HeaderName = HeaderName::from_static("x-reliant-key");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub(in crate::http) struct Authorized<P> {
    pub caller: May<P>,
    incoming: Incoming,
}

impl<P: Permission> Admit for Authorized<P> {
    fn admit(incoming: Incoming) -> Result<Self, ApiError> {
        let key = key_in_headers(&incoming.request);
        let caller = match key.is_none().then(|| caller_of_script(&incoming)).flatten() {
            Some(signed_in) => signed_in?.may()?,
            None => authenticate(&incoming, key)?,
        };
        Ok(Self { caller, incoming })
    }

    fn describe(operation: Operation) -> Operation {
        operation.keyed::<P>()
    }
}

impl<P> Deref for Authorized<P> {
    type Target = Incoming;

    fn deref(&self) -> &Incoming {
        &self.incoming
    }
}

impl<P> DerefMut for Authorized<P> {
    fn deref_mut(&mut self) -> &mut Incoming {
        &mut self.incoming
    }
}

pub(in crate::http) fn key_in_headers(request: &HttpRequest) -> Option<&[u8]> {
    let bearer = || {
        let (scheme, key) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(key.trim_ascii())
    };
    request.headers().get(KEY).map(|key| key.as_bytes()).or_else(bearer)
}

pub(in crate::http) fn authenticate<P: Permission>(
    call: &Incoming,
    key: Option<&[u8]>,
) -> Result<May<P>, ApiError> {
    let key = key.ok_or_else(|| {
        let cure = "send a key as `X-Reliant-Key` or `Authorization: Bearer`";
        ApiError::unauthorized("Authentication required", cure)
    })?;
    let caller = call.engine().authenticate(key).ok_or_else(ApiError::wrong_key)?;
    call.identify(Party::of(&caller));
    Ok(caller.may()?)
}

impl<P> Authorized<P> {
    /// For a key that may have been deleted, or have expired, while its request waited.
    pub fn check_key_again(&self) -> Result<(), ApiError> {
        self.engine().is_still_valid(&self.caller).then_some(()).ok_or_else(ApiError::wrong_key)
    }

    /// Reads and parses the body; none is `{}`. `command` keeps one idempotency key from meaning
    /// two different commands with equal bodies.
    pub async fn body<T: Send + 'static>(
        &mut self,
        command: impl AsRef<str> + Send + 'static,
        parse: impl FnOnce(&str) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(T, Option<Idempotency>), ApiError> {
        let key = self.request.headers().get(IDEMPOTENCY_KEY).cloned();
        if key.as_ref().is_some_and(|key| key.is_empty()) {
            return Err(ApiError::invalid("`Idempotency-Key` is empty; fill it or omit it".into()));
        }
        let (bytes, depth) = (self.read().await?, self.limits().json_depth);
        if self.waited_for_body() {
            self.check_key_again()?;
        }
        let is_large = bytes.len() > LARGE_BODY;
        // A key for one agent must not get the answer that another key was given.
        let owner = self.caller.owner();
        let work = move || {
            let request = [command.as_ref().as_bytes(), &bytes];
            let idempotency = key.map(|key| match owner {
                Some(owner) => {
                    Idempotency::new(&[key.as_bytes(), &owner.ordinal().to_le_bytes()], &request)
                }
                None => Idempotency::new(&[key.as_bytes()], &request),
            });
            Ok((parse(text_of(&bytes, depth)?)?, idempotency))
        };
        if is_large { Box::pin(self.engine().parse(work)).await? } else { work() }
    }

    /// For a write that takes no fields: the body must be empty or `{}`.
    pub async fn no_body(
        &mut self,
        command: impl AsRef<str> + Send + 'static,
    ) -> Result<Option<Idempotency>, ApiError> {
        Ok(self.body(command, no_fields).await?.1)
    }
}
