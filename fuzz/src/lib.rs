//! What the fuzz targets share.

use std::convert::Infallible;
use std::sync::LazyLock;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;
use tower_weir_mock::{Mock, MockError};

/// A `GET /` with these header lines, or `None` if HTTP cannot carry them.
pub fn with_header<'a>(name: &str, lines: impl IntoIterator<Item = &'a [u8]>) -> Option<Parts> {
    let mut request = Request::get("/");
    for line in lines {
        request = request.header(name, HeaderValue::from_bytes(line).ok()?);
    }
    Some(request.body(()).ok()?.into_parts().0)
}

/// A `GET` of this path and query, or `None` if HTTP cannot carry it.
pub fn with_target(target: &str) -> Option<Parts> {
    let request = Request::get(target).body(()).ok().filter(|_| target.starts_with('/'))?;
    Some(request.into_parts().0)
}

/// Runs a future in virtual time.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
    });
    RUNTIME.block_on(future)
}

/// A mock of this description, which is alone in its folder.
pub fn describe(description: &[u8]) -> Result<Mock, MockError> {
    let folder = tempfile::tempdir().unwrap();
    let file = NamedTempFile::new_in(&folder).unwrap();
    std::fs::write(&file, description).unwrap();
    Mock::builder().description(file.path()).watch(false).build()
}

/// The mock's whole answer.
pub fn ask(mock: &Mock, request: Request<Full<Bytes>>) -> Response<Bytes> {
    block_on(async {
        let answer: Result<_, Infallible> = mock.clone().oneshot(request).await;
        let (head, body) = answer.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    })
}
