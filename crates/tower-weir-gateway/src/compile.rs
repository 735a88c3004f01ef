//! All that the gateway makes of one reading of its file, apart from the rules.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tower_weir::{AnyHandle, PolicyLayer};
use tower_weir_config::{PolicyError, PolicyFile};

use crate::proxy::Forwarding;
use crate::route::{self, Edits, Router};
use crate::tls::ServerCertificate;
use crate::upstream::Registry;

pub(crate) struct Compiled {
    pub(crate) router: Router,
    pub(crate) forwarding: Forwarding,
    pub(crate) response_headers: Option<Arc<Edits>>,
    pub(crate) certificate: Option<ServerCertificate>,
    pub(crate) upstreams: Registry,
    pub(crate) upstream_health: Vec<AnyHandle>,
    pub(crate) findings: Findings,
}

/// What [`check`] finds in a file that can be run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Findings {
    /// The routes that can never match.
    pub unreachable: Vec<PolicyError>,
    /// What is flawed and yet can serve, such as parts of the descriptions that mocks answer from.
    pub warnings: Vec<String>,
}

/// Makes everything that the file describes, without listening or connecting.
pub fn check(file: &PolicyFile) -> Result<Findings, PolicyError> {
    PolicyLayer::check(file)?;
    Ok(Compiled::new(file, Registry::default())?.findings)
}

impl Compiled {
    pub(crate) fn new(file: &PolicyFile, mut upstreams: Registry) -> Result<Self, PolicyError> {
        let settings = &file.gateway;
        let source = &file.source;
        if settings.admin.is_some_and(|admin| admin.0.port() != 0 && Some(admin) == settings.listen)
        {
            return Err(source.error_in(settings, "admin", "it needs an address of its own"));
        }
        let certificate = settings.tls.as_ref().map(|tls| {
            ServerCertificate::read(&source.resolve(&tls.cert), &source.resolve(&tls.key))
                .map_err(|problem| source.error(tls, problem))
        });
        let mut builder = route::Builder::new(file, &mut upstreams);
        let router = builder.router()?;
        let by_name =
            builder.ejectable.iter().map(|upstream| (upstream.name(), upstream.health_report()));
        let by_name: BTreeMap<_, _> = by_name.collect();
        Ok(Self {
            router,
            forwarding: Forwarding::new(file),
            response_headers: Edits::new(&settings.response_headers, source)?.map(Arc::new),
            certificate: certificate.transpose()?,
            upstream_health: by_name.into_values().collect(),
            findings: Findings {
                unreachable: route::unreachable(file).collect(),
                warnings: builder.warnings,
            },
            upstreams,
        })
    }

    /// As `new`, for a file that is to serve. Its findings go to the log.
    pub(crate) fn to_serve(file: &PolicyFile, upstreams: Registry) -> Result<Self, PolicyError> {
        if file.route.is_empty() && file.mock.is_empty() {
            let cause = "has no `[[route]]`; add one with `upstream = \"http://127.0.0.1:3000\"`";
            return Err(file.source.error_overall(cause));
        }
        let compiled = Self::new(file, upstreams)?;
        compiled.findings.unreachable.iter().for_each(|route| tracing::warn!("{route}"));
        compiled.findings.warnings.iter().for_each(|flaw| tracing::warn!("{flaw}"));
        Ok(compiled)
    }
}

/// The certificates and keys that the file names.
pub(crate) fn tls_files(file: &PolicyFile) -> Vec<PathBuf> {
    let own = file.gateway.tls.iter().flat_map(|tls| [&tls.cert, &tls.key]);
    let authorities = file.route.iter().filter_map(|route| route.ca.as_ref());
    own.chain(authorities).map(|path| file.source.resolve(path)).collect()
}
