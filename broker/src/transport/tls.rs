//! The broker's certificate, which may be replaced while it runs.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::listener::{Failure, ListenError};
use crate::settings::Tls;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Certificate {
    files: Tls,
    acceptor: TlsAcceptor,
    modified: [Option<SystemTime>; 2],
    checked: Instant,
}

impl Certificate {
    pub fn load(files: &Tls) -> Result<Self, ListenError> {
        Ok(Self {
            modified: modified(files),
            acceptor: acceptor(files)?,
            files: files.clone(),
            checked: Instant::now(),
        })
    }

    /// While the files cannot be used, as when only one has been replaced, the last good pair serves.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        if self.checked.elapsed() >= CHECK_EVERY {
            self.checked = Instant::now();
            let modified = modified(&self.files);
            if std::mem::replace(&mut self.modified, modified) != modified {
                match acceptor(&self.files) {
                    Ok(new) => self.acceptor = new,
                    Err(error) => tracing::warn!("{error}; the certificate from before stays in use"),
                }
            }
        }
        self.acceptor.clone()
    }
}

fn modified(files: &Tls) -> [Option<SystemTime>; 2] {
    [&files.cert_file, &files.key_file].map(|file| file.metadata().and_then(|found| found.modified()).ok())
}

fn acceptor(tls: &Tls) -> Result<TlsAcceptor, ListenError> {
    let blame = |file: &Path, cause: Failure| ListenError::Tls(file.to_owned(), cause);
    let chain = CertificateDer::pem_file_iter(&tls.cert_file).and_then(Iterator::collect);
    let chain = chain.map_err(|error| blame(&tls.cert_file, error.into()))?;
    let key = PrivateKeyDer::from_pem_file(&tls.key_file).map_err(|error| blame(&tls.key_file, error.into()))?;
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere with a C compiler")]
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| blame(&tls.cert_file, error.into()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
