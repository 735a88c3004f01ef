//! Verifying an upstream's certificate.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The certificates that upstreams are verified by.
///
/// It verifies as browsers do. Like curl, it also accepts a server whose own certificate is one of
/// these, as `openssl req -x509` makes them: marked as an authority, perhaps with only a common name.
#[derive(Debug)]
pub(crate) struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    verifier: Arc<WebPkiServerVerifier>,
}

impl Authorities {
    /// Those in this file, or else the system's.
    pub(crate) fn read(file: Option<&Path>) -> Result<Self, String> {
        let certificates = match file {
            Some(file) => super::read_certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let builder =
            WebPkiServerVerifier::builder_with_provider(roots.into(), super::provider().into());
        let verifier = builder.build().map_err(|_| match file {
            Some(file) => format!("no certificate in {} can be read", file.display()),
            None => {
                "this system lists no certificate authorities: install them, or set `ca`".into()
            }
        })?;
        Ok(Self { certificates, verifier })
    }
}

impl ServerCertVerifier for Authorities {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let error = match self.verifier.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(error)) if self.certificates.contains(leaf) => error,
            verdict => return verdict,
        };
        // webpki checks a certificate's dates before either of these.
        let is_excused = match &error {
            CertificateError::Other(other) => {
                other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
            }
            other => matches!(other, CertificateError::NotValidForNameContext { .. }),
        };
        if !is_excused {
            return Err(error.into());
        }
        match verify_server_name(&ParsedCertificate::try_from(leaf)?, name) {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && has_common_name(leaf, &name.to_str()) => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}

/// Searches the subject for the attribute's DER: its OID, a string's tag and length, and the text.
/// That is enough for a certificate that the operator has listed.
fn has_common_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    const COMMON_NAME_OID: [u8; 5] = [6, 3, 85, 4, 3];
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return false };
    parsed.subject().windows(COMMON_NAME_OID.len() + 2 + name.len()).any(|attribute| {
        matches!(attribute.strip_prefix(&COMMON_NAME_OID), Some([_tag, length, text @ ..])
            if usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes()))
    })
}

impl PartialEq for Authorities {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}

impl Eq for Authorities {}

impl Hash for Authorities {
    /// A system has some 200 kB of certificates, and this is called for every upstream.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.certificates.len().hash(state);
    }
}
