//! Certificates from files, and whom a TLS client trusts.

use std::path::Path;
use std::sync::Arc;

use rustls_platform_verifier::BuilderVerifierExt;
use tokio_rustls::rustls::client::WantsClientCert;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    ServerConfig, SignatureScheme,
};

pub type Certificate = CertificateDer<'static>;

/// A certificate with those that vouch for it, and its key.
pub struct Identity {
    chain: Vec<Certificate>,
    key: PrivateKeyDer<'static>,
}

pub enum Trust {
    /// The machine's authorities, for the name that was dialled.
    System,
    /// These authorities, for the name that was dialled.
    Authorities(Vec<Certificate>),
    /// Whoever has this certificate's key, under any name.
    Only(Certificate),
    /// Anyone. It keeps out only those who can just listen.
    Anyone,
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned().into())
}

/// The certificates in a PEM file, of which there is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>, String> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(format!("{} holds no certificate in PEM form", path.display())),
    }
}

impl Identity {
    pub fn read(certificate_file: &Path, key_file: &Path) -> Result<Self, String> {
        let chain = read_certificates(certificate_file)?;
        // The parser's own report could quote a part of the key.
        let key = PrivateKeyDer::from_pem_slice(&read_pem(key_file)?).map_err(|_| {
            format!("{} holds no unencrypted private key in PEM form", key_file.display())
        })?;
        Ok(Self { chain, key })
    }

    pub fn certificate(&self) -> &Certificate {
        &self.chain[0]
    }

    pub fn server_config(self) -> Result<ServerConfig, String> {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(explain)?;
        builder.with_no_client_auth().with_single_cert(self.chain, self.key).map_err(explain)
    }
}

impl Trust {
    pub fn client_config(self, identity: Option<Identity>) -> Result<ClientConfig, String> {
        let builder = self.builder().map_err(explain)?;
        match identity {
            Some(Identity { chain, key }) => {
                builder.with_client_auth_cert(chain, key).map_err(explain)
            }
            None => Ok(builder.with_no_client_auth()),
        }
    }

    fn builder(self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions()?;
        let only = match self {
            Self::System => return builder.with_platform_verifier(),
            Self::Authorities(certificates) => {
                let mut roots = RootCertStore::empty();
                certificates.into_iter().try_for_each(|one| roots.add(one))?;
                return Ok(builder.with_root_certificates(roots));
            }
            Self::Only(certificate) => Some(certificate),
            Self::Anyone => None,
        };
        let verifier = Arc::new(WithoutAuthority { only, provider: provider() });
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier))
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::InconsistentKeys(_) => "the key is not that of the first certificate".into(),
        error => error.to_string(),
    }
}

/// Checks that the server has its certificate's key, and not who issued that.
#[derive(Debug)]
struct WithoutAuthority {
    only: Option<Certificate>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for WithoutAuthority {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.only.as_ref().is_none_or(|only| only[..] == shown[..]) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, shown, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, shown, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
