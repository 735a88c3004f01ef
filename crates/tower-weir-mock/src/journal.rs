//! The latest calls that a mock has received.

use std::collections::VecDeque;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;

use crate::MockMismatch;
use crate::mask::{Masker, mask_body};

const MAX_CALLS: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
const MAX_BODY_LEN: usize = 1 << 20;

/// A request that a [`Mock`](crate::Mock) received, with its credentials masked as `***`.
///
/// [`Mock::calls`](crate::Mock::calls) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MockCall {
    /// The request's method.
    pub method: Method,
    /// The path, without the query.
    pub path: String,
    /// What followed the `?`, still percent-encoded.
    pub query: String,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The body as text. It is empty if it was over 1 MiB.
    pub body: String,
    /// `None` if the mock dropped the connection, or the caller left before the answer.
    pub status: Option<StatusCode>,
    /// Why the mock refused the request, if it did.
    pub mismatch: Option<String>,
}

#[derive(Default)]
pub(crate) struct Journal(Mutex<Records>);

#[derive(Default)]
struct Records {
    oldest_first: VecDeque<Record>,
    bytes: usize,
}

/// A call in the form that is cheapest to keep. It is parsed and masked only when asked for.
#[derive(Clone)]
struct Record {
    method: Method,
    /// The path and query, then a line `name:value` for each header. It is a copy because the
    /// request's own header values would keep the server's whole read buffer alive.
    head: Bytes,
    body: Bytes,
    status: Option<StatusCode>,
    mismatch: Option<MockMismatch>,
}

/// A call under way. It is recorded when dropped, so that one whose caller leaves is recorded too.
pub(crate) struct PendingCall<'a> {
    /// `None` if the call is not to be recorded.
    pub(crate) journal: Option<&'a Journal>,
    head: &'a Parts,
    pub(crate) body: Bytes,
    pub(crate) status: Option<StatusCode>,
    pub(crate) mismatch: Option<MockMismatch>,
}

impl<'a> PendingCall<'a> {
    pub(crate) fn new(journal: Option<&'a Journal>, head: &'a Parts) -> Self {
        Self { journal, head, body: Bytes::new(), status: None, mismatch: None }
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        let Some(journal) = self.journal else { return };
        let target = self.head.uri.path_and_query().map_or("", |target| target.as_str());
        let lines =
            self.head.headers.iter().flat_map(|(name, value)| {
                [b"\n", name.as_str().as_bytes(), b":", value.as_bytes()]
            });
        let head = [target.as_bytes()].into_iter().chain(lines).collect::<Vec<_>>().concat();
        journal.push(Record {
            method: self.head.method.clone(),
            head: head.into(),
            body: if self.body.len() > MAX_BODY_LEN { Bytes::new() } else { self.body.clone() },
            status: self.status,
            mismatch: self.mismatch.take(),
        });
    }
}

impl Journal {
    fn push(&self, record: Record) {
        let mut records = self.0.lock();
        records.bytes += record.len();
        records.oldest_first.push_back(record);
        while records.oldest_first.len() > MAX_CALLS || records.bytes > MAX_BYTES {
            let Some(oldest) = records.oldest_first.pop_front() else { break };
            records.bytes -= oldest.len();
        }
    }

    pub(crate) fn calls(&self, masker: Masker<'_>) -> Vec<MockCall> {
        let records = self.0.lock().oldest_first.clone();
        records.into_iter().map(|record| record.into_call(masker)).collect()
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = Records::default();
    }
}

impl Record {
    fn len(&self) -> usize {
        self.head.len() + self.body.len()
    }

    fn into_call(self, masker: Masker<'_>) -> MockCall {
        let head = String::from_utf8_lossy(&self.head);
        let mut lines = head.split('\n');
        let target = lines.next().unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = lines.filter_map(|line| {
            let (name, value) = line.split_once(':')?;
            let value = HeaderValue::try_from(masker.header(name, value)).ok()?;
            Some((HeaderName::try_from(name).ok()?, value))
        });
        let headers: HeaderMap = headers.collect();
        let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        MockCall {
            method: self.method,
            path: path.to_owned(),
            query: masker.query(query),
            body: mask_body(media_type.unwrap_or_default(), &self.body),
            headers,
            status: self.status,
            mismatch: self.mismatch.map(|mismatch| mismatch.to_string()),
        }
    }
}
