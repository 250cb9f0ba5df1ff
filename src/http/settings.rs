//! The options of `lakefront_serve`: where to listen, and who may write.

use crate::error::{Result, bail, error};
use sha2::{Digest, Sha256};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

const LONGEST_TOKEN: usize = 4096;

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub listen: String,
    pub token: Option<String>,
    pub tls_cert: Option<String>,
    pub tls_key: Option<String>,
    pub insecure: bool,
    /// In which values are cast.
    pub time_zone: Option<String>,
}

impl Settings {
    pub(super) fn address(&self) -> Result<SocketAddr> {
        let bad = |cause: &dyn std::fmt::Display| {
            error!(Invalid, "cannot listen on '{:.200}' ({cause}): give an address like '127.0.0.1:8470'", self.listen)
        };
        let addresses = self.listen.to_socket_addrs().map_err(|cause| bad(&cause))?;
        let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| bad(&"the name has no address"))?;
        if !address.ip().to_canonical().is_loopback() && self.tls_cert.is_none() && !self.insecure {
            bail!(
                Invalid,
                "{address} is not a loopback address, so the token and the rows would travel in the clear: give \
                 tls_cert and tls_key, or insecure => true behind a proxy that has TLS"
            );
        }
        Ok(address)
    }

    pub(super) fn token(&self) -> Result<String> {
        let token = self.token.clone().unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
        if !(1..=LONGEST_TOKEN).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!(Invalid, "a token has 1 to {LONGEST_TOKEN} ASCII letters, digits and marks, without spaces");
        }
        Ok(token)
    }

    pub(super) fn tls(&self) -> Result<Option<TlsAcceptor>> {
        let (certificates, key) = match (&self.tls_cert, &self.tls_key) {
            (Some(certificates), Some(key)) => (certificates, key),
            (None, None) => return Ok(None),
            _ => bail!(Invalid, "tls_cert and tls_key go together: give the paths of both PEM files, or neither"),
        };
        let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
        let chain = chain.map_err(|cause| error!(Invalid, "tls_cert is not the path of a PEM file: {cause}"))?;
        // A parser's error may quote the key.
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|_| error!(Invalid, "tls_key is not the path of a readable PEM file with a private key"))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let config = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| error!(Invalid, "tls_cert and tls_key cannot be used: {cause}"))?;
        Ok(Some(Arc::new(config).into()))
    }
}

/// A token's digest. Comparing two takes the same time whatever they hold, and however long the tokens are.
pub struct Token([u8; 32]);

impl Token {
    pub fn new(token: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(token).into())
    }

    /// `header` is the value of `Authorization`.
    pub fn is_in(&self, header: &[u8]) -> bool {
        let Some((scheme, token)) = header.split_at_checked("Bearer ".len()) else { return false };
        scheme.eq_ignore_ascii_case(b"Bearer ") && self.0.ct_eq(&Self::new(token.trim_ascii()).0).into()
    }
}
