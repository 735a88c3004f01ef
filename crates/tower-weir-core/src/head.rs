//! The view of a request that guards and keys read.

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::LazyLock;

use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Request, Uri, Version};

use crate::Reporter;
use crate::report::{Mistake, Switch};

/// A borrowed request head, with the fields of [`http::request::Parts`].
///
/// `http` gives out `Parts` only by moving them out of the request, and moving them out and back
/// costs a layer about 10 ns. Reading the fields in place costs nothing.
///
/// ```
/// # use tower_weir_core::RequestHead;
/// let request = http::Request::get("/orders").body(())?;
/// assert_eq!(RequestHead::from(&request).uri.path(), "/orders");
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RequestHead<'a> {
    /// The request's method.
    pub method: &'a Method,
    /// The request's URI.
    pub uri: &'a Uri,
    /// The request's HTTP version.
    pub version: Version,
    /// The request's headers.
    pub headers: &'a HeaderMap,
    /// The request's extensions.
    pub extensions: &'a Extensions,
    pub(crate) parts: Option<&'a Parts>,
    /// What [`mount`](Self::mount) goes by. A policy passes it on to its rules.
    #[doc(hidden)]
    pub mount: Option<NonZeroU64>,
    /// The reporter of the layer that is reading the request.
    pub(crate) reporter: Option<&'a Reporter>,
    /// Whether this is an empty head that stands in for a request that the layer cannot read.
    pub(crate) is_opaque: bool,
}

/// Stands in for a request that is not HTTP.
static EMPTY: LazyLock<Parts> = LazyLock::new(|| Request::new(()).into_parts().0);

impl<'a> RequestHead<'a> {
    /// The head as `Parts`, which is what users' closures take.
    ///
    /// A layer's first call clones the head. The layer then knows that it needs `Parts`, and takes
    /// every later request apart before its guard runs, so that this only borrows.
    #[inline]
    pub fn parts(&self) -> Cow<'a, Parts> {
        self.parts.map_or_else(|| Cow::Owned(self.clone_parts()), Cow::Borrowed)
    }

    /// A number for the `nest_service` mount of an axum router that the request is for, as axum
    /// gives those no route. It means nothing for a request that has a route.
    #[inline]
    pub fn mount(&self) -> Option<NonZeroU64> {
        #[cfg(feature = "axum")]
        let is_routed = || self.extensions.get::<axum::extract::OriginalUri>().is_some();
        #[cfg(not(feature = "axum"))]
        let is_routed = || false;
        self.mount.filter(|_| is_routed())
    }

    #[cold]
    fn clone_parts(&self) -> Parts {
        self.warn_if_opaque();
        if let Some(reporter) = self.reporter.filter(|_| !self.is_opaque) {
            reporter.set(Switch::NeedsParts, true);
        }
        let mut parts = EMPTY.clone();
        parts.method = self.method.clone();
        parts.uri = self.uri.clone();
        parts.version = self.version;
        parts.headers = self.headers.clone();
        parts.extensions = self.extensions.clone();
        parts
    }

    /// Whatever reads the request for a user calls this, so that it is never ignored in silence.
    #[inline]
    pub(crate) fn warn_if_opaque(&self) {
        if let Some(reporter) = self.reporter.filter(|_| self.is_opaque) {
            reporter.warn_of(Mistake::UnreadRequest);
        }
    }

    pub(crate) fn opaque() -> Self {
        Self { parts: None, is_opaque: true, ..Self::empty_parts().into() }
    }

    pub(crate) fn empty_parts() -> &'static Parts {
        &EMPTY
    }
}

impl<'a, B> From<&'a Request<B>> for RequestHead<'a> {
    #[inline]
    fn from(request: &'a Request<B>) -> Self {
        Self {
            method: request.method(),
            uri: request.uri(),
            version: request.version(),
            headers: request.headers(),
            extensions: request.extensions(),
            parts: None,
            mount: None,
            reporter: None,
            is_opaque: false,
        }
    }
}

impl<'a> From<&'a Parts> for RequestHead<'a> {
    #[inline]
    fn from(parts: &'a Parts) -> Self {
        Self {
            method: &parts.method,
            uri: &parts.uri,
            version: parts.version,
            headers: &parts.headers,
            extensions: &parts.extensions,
            parts: Some(parts),
            mount: None,
            reporter: None,
            is_opaque: false,
        }
    }
}

impl<'a> From<&RequestHead<'a>> for RequestHead<'a> {
    #[inline]
    fn from(head: &RequestHead<'a>) -> Self {
        *head
    }
}
