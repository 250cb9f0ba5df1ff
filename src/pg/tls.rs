//! libpq's `sslmode` and certificate options, on rustls.

use crate::error::{Result, bail, error};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_postgres::Socket;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone)]
pub struct Tls {
    pub mode: SslMode,
    connector: MakeRustlsConnect,
}

impl Tls {
    pub fn new<'a>(keyword: impl Fn(&str) -> Option<&'a str>) -> Result<Self> {
        let file = |name, default| {
            let at_home = || Some(std::env::home_dir()?.join(".postgresql").join(default)).filter(|file| file.exists());
            keyword(name).map(PathBuf::from).or_else(at_home)
        };
        let roots = file("sslrootcert", "root.crt");
        let is_system = keyword("sslrootcert") == Some("system");
        let sslmode = keyword("sslmode").unwrap_or(if is_system { "verify-full" } else { "prefer" });
        let (mode, checks_chain) = match sslmode {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, roots.is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => bail!(Invalid, "there is no sslmode {sslmode}"),
        };
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, but object_store links it anyway")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let mut verifier = Verifier { chain: None, checks_name: sslmode == "verify-full", algorithms };
        if checks_chain {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(match roots.filter(|_| !is_system) {
                Some(roots) => certificates(roots)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            let chain = WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider.clone());
            verifier.chain = Some(chain.build().map_err(refuse)?);
        }
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(refuse)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match file("sslcert", "postgresql.crt").zip(file("sslkey", "postgresql.key")) {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(&key).map_err(|cause| refuse(format!("{key:?}: {cause}")))?;
                config.with_client_auth_cert(certificates(certificate)?, key).map_err(refuse)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Self { mode, connector: MakeRustlsConnect::new(config) })
    }
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
    type TlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
    type Error = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Error;

    /// A Unix socket has no host name, yet rustls wants one before it is known whether TLS is used.
    fn make_tls_connect(&mut self, host: &str) -> Result<Self::TlsConnect, Self::Error> {
        let host = if host.is_empty() { "unnamed.invalid" } else { host };
        MakeTlsConnect::<Socket>::make_tls_connect(&mut self.connector, host)
    }
}

fn certificates(file: PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(&file).and_then(Iterator::collect);
    certificates.map_err(|cause| refuse(format!("{file:?}: {cause}")))
}

fn refuse(cause: impl Display) -> crate::error::Error {
    error!(Invalid, "cannot set up TLS for Postgres: {cause}")
}

/// Checks as much of the server's certificate as `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is sound.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
