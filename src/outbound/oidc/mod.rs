//! Signing people in by OpenID Connect's code flow.
//!
//! The provider is first asked when someone begins to sign in, so the server starts without it.

mod attempt;
mod claims;

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreIdTokenVerifier,
    CoreProviderMetadata,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, JwsSigningAlgorithm, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError,
    Scope, TokenResponse,
};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use self::attempt::{Attempt, Attempts};
pub use self::attempt::{LIFETIME as ATTEMPT_LIFETIME, Returned};
use self::claims::{IdToken, Profile};
use super::client::{builder_for, root_cause};
use crate::domain::agent::Secret;
use crate::domain::json::shorten;
use crate::domain::people::{Claims, ProviderAccount};
use crate::engine::Engine;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 256 << 10;
const CALLS_AT_ONCE: usize = 32;
/// How long the provider's description, or the failure to get it, is used again.
const DESCRIPTION_LIFE: Duration = Duration::from_mins(5);
const FAILURE_LIFE: Duration = Duration::from_secs(1);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// `config.toml` explains each.
pub struct Settings {
    pub issuer: IssuerUrl,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
    pub groups_claim: String,
}

/// Each is a message for the person.
#[derive(Clone, Debug)]
pub enum Failure {
    Refused(String),
    Unavailable(String),
}

fn refused(what: &str, error: &(dyn Error + 'static)) -> Failure {
    Failure::Refused(format!("{what}: {}", shorten(&root_cause(error), 300)))
}

fn unavailable(error: &(dyn Error + 'static)) -> Failure {
    let cause = root_cause(error);
    Failure::Unavailable(format!("the identity provider cannot be used: {}", shorten(&cause, 300)))
}

pub struct Provider {
    engine: Engine,
    settings: Settings,
    /// Where people reach the dashboard, with no path.
    pub public_url: String,
    attempts: Attempts,
    http: OnceCell<reqwest::Client>,
    calls: Semaphore,
    description: Mutex<Option<(Instant, Result<CoreProviderMetadata, Failure>)>>,
}

impl Provider {
    pub const CALLBACK: &str = "/sign-in/callback";

    pub fn new(engine: Engine, settings: Settings, public_url: String) -> Self {
        let (http, description) = Default::default();
        let (attempts, calls) = (Attempts::new(), Semaphore::new(CALLS_AT_ONCE));
        Self { engine, settings, public_url, attempts, http, calls, description }
    }

    pub fn host(&self) -> &str {
        self.settings.issuer.url().host_str().unwrap_or_default()
    }

    /// Gives where to send the browser. `browser` is a secret that it keeps in a cookie.
    pub async fn begin(&self, browser: &str, next: &str) -> Result<String, Failure> {
        let client = self.client(self.description().await?)?;
        let Attempt { state, nonce, verifier } =
            self.attempts.begin(browser, next, self.engine.now());
        let challenge =
            PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(verifier));
        let flow = CoreAuthenticationFlow::AuthorizationCode;
        let request = client.authorize_url(flow, || CsrfToken::new(state), || Nonce::new(nonce));
        let scopes = self.settings.scopes.iter().filter(|scope| *scope != "openid").cloned();
        Ok(request.add_scopes(scopes.map(Scope::new)).set_pkce_challenge(challenge).url().0.into())
    }

    pub fn resume(&self, browsers: &[String], state: &str) -> Result<Returned<'_>, Failure> {
        let resumed = self.attempts.resume(browsers, state, self.engine.now());
        resumed.map_err(|why| Failure::Refused(why.into()))
    }

    /// Exchanges the code that the browser brought back for what the provider says of the person.
    pub async fn claims(&self, returned: &Returned<'_>, code: &str) -> Result<Claims, Failure> {
        let (client, call) =
            (self.client(self.description().await?)?, |request| self.call(request));
        let exchange = client.exchange_code(AuthorizationCode::new(code.into()));
        let verifier = PkceCodeVerifier::new(returned.attempt.verifier.clone());
        let exchange = exchange.map_err(|error| unavailable(&error))?.set_pkce_verifier(verifier);
        let tokens = exchange.request_async(&call).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(answer) => Failure::Refused(format!(
                "the identity provider refused this sign-in ({}); begin it again",
                shorten(answer.error().as_ref(), 60)
            )),
            other => unavailable(&other),
        })?;
        let missing = || Failure::Unavailable("the identity provider gave no ID token".into());
        let id_token = tokens.id_token().ok_or_else(missing)?.to_string().parse::<IdToken>();
        let id_token = id_token.map_err(|error| refused("the ID token cannot be read", &error))?;
        // Fetched afresh, so that a new key is known and a withdrawn one is not trusted.
        let verifier = self.verifier(&self.discover().await?);
        let verified = id_token.claims(&verifier, &Nonce::new(returned.attempt.nonce.clone()));
        let verified = verified.map_err(|error| refused("the ID token is not valid", &error))?;
        if verified.authorized_party().is_some_and(|party| **party != self.settings.client_id) {
            return Err(Failure::Refused(
                "the ID token is not valid: it is another client's".into(),
            ));
        }
        let (subject, claim) = (verified.subject().clone(), &self.settings.groups_claim);
        let mut profile = Profile::of_token(verified, claim);
        if !profile.is_complete()
            && let Ok(request) =
                client.user_info(tokens.access_token().clone(), Some(subject.clone()))
        {
            let info = request.request_async(&call).await.map_err(|error| unavailable(&error))?;
            profile = profile.or(Profile::of_user_info(&info, claim));
        }
        let issuer = self.settings.issuer.to_string();
        Ok(profile.into_claims(ProviderAccount { issuer, subject: subject.to_string() }))
    }

    fn verifier(&self, description: &CoreProviderMetadata) -> CoreIdTokenVerifier<'static> {
        let (id, keys) =
            (ClientId::new(self.settings.client_id.clone()), description.jwks().clone());
        let algorithms = description.id_token_signing_alg_values_supported().iter();
        CoreIdTokenVerifier::new_public_client(id, self.settings.issuer.clone(), keys)
            .set_allowed_algs(algorithms.filter(|own| !own.uses_shared_secret()).cloned())
    }

    fn client(&self, description: CoreProviderMetadata) -> Result<Client, Failure> {
        let methods = description.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let callback = RedirectUrl::new(format!("{}{}", self.public_url, Self::CALLBACK));
        let id = ClientId::new(self.settings.client_id.clone());
        let secret = self.settings.client_secret.clone().map(|secret| ClientSecret::new(secret.0));
        Ok(CoreClient::from_provider_metadata(description, id, secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(callback.map_err(|error| unavailable(&error))?))
    }

    /// Anyone can cause this, so all share one call and its outcome.
    async fn description(&self) -> Result<CoreProviderMetadata, Failure> {
        let mut kept = self.description.lock().await;
        if let Some((_, outcome)) = kept.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return outcome.clone();
        }
        let outcome = self.discover().await;
        let life = if outcome.is_ok() { DESCRIPTION_LIFE } else { FAILURE_LIFE };
        kept.insert((Instant::now() + life, outcome)).1.clone()
    }

    async fn discover(&self) -> Result<CoreProviderMetadata, Failure> {
        let (issuer, call) = (self.settings.issuer.clone(), |request| self.call(request));
        CoreProviderMetadata::discover_async(issuer, &call)
            .await
            .map_err(|error| unavailable(&error))
    }

    async fn call(&self, request: HttpRequest) -> io::Result<HttpResponse> {
        let failed = |error: reqwest::Error| io::Error::other(root_cause(&error.without_url()));
        let _turn = self.calls.acquire().await.map_err(io::Error::other)?;
        let http = self.http.get_or_try_init(async || {
            let issuer = self.settings.issuer.url();
            let builder = builder_for(issuer).timeout(TIMEOUT).pool_max_idle_per_host(0);
            // Only an issuer on this machine may be plain HTTP.
            let builder = if issuer.scheme() == "http" {
                builder.no_proxy()
            } else {
                builder.https_only(true)
            };
            // Loading the root certificates is slow.
            self.engine
                .compute(move || builder.build())
                .await
                .map_err(io::Error::other)?
                .map_err(failed)
        });
        let mut answer =
            http.await?.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        let mut response = HttpResponse::new(Vec::new());
        (*response.status_mut(), *response.headers_mut()) =
            (answer.status(), answer.headers().clone());
        while let Some(piece) = answer.chunk().await.map_err(failed)? {
            response.body_mut().extend_from_slice(&piece);
            if response.body().len() > LARGEST_ANSWER {
                return Err(io::Error::other(format!("its answer is over {LARGEST_ANSWER} bytes")));
            }
        }
        Ok(response)
    }
}
