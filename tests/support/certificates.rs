//! Certificates for tests, in PEM form.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Certified {
    /// The certificate of an authority that has signed only this one.
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certified {
    /// For a host name or an IP address.
    pub fn new(name: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &issuer);
        Self {
            authority: issuer.pem(),
            certificate: certificate.unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// A client that trusts no other authority.
    pub fn client(&self) -> reqwest::blocking::Client {
        let authority = reqwest::Certificate::from_pem(self.authority.as_bytes()).unwrap();
        reqwest::blocking::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap()
    }
}

impl super::Launch {
    pub fn with_tls(self, own: &Certified) -> Self {
        let launch = self.file("cert.pem", &own.certificate).file("key.pem", &own.key);
        launch.set("TLS_CERT_FILE", "cert.pem").set("TLS_KEY_FILE", "key.pem")
    }
}
