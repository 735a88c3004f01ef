//! The paths under `/__weir/`, with which a test in any language inspects and resets a mock.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, header};

use crate::escape::excerpt;
use crate::json::Json;
use crate::problem::Problem;
use crate::snapshot::Snapshot;
use crate::{MockCall, query};

/// `None` if the request is for some other path.
pub(crate) fn respond(snapshot: &Snapshot, request: &Parts) -> Option<Response<Bytes>> {
    let name = request.uri.path().strip_prefix("/__weir/")?.trim_end_matches('/');
    let wrong_method = |allowed| {
        let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("it takes {allowed}"));
        Err(problem.with_header(header::ALLOW, HeaderValue::from_static(allowed)))
    };
    let response = match (name, &request.method) {
        ("requests", &Method::GET | &Method::HEAD) => list_calls(snapshot, request),
        ("requests", _) => wrong_method("GET"),
        ("reset", &Method::POST) => {
            snapshot.reset();
            let mut response = Response::default();
            *response.status_mut() = StatusCode::NO_CONTENT;
            Ok(response)
        }
        ("reset", _) => wrong_method("POST"),
        _ => Err(Problem::new(
            StatusCode::NOT_FOUND,
            "there are `/__weir/requests` and `/__weir/reset`",
        )),
    };
    Some(response.unwrap_or_else(Problem::into_response))
}

fn list_calls(snapshot: &Snapshot, request: &Parts) -> Result<Response<Bytes>, Problem> {
    let mut calls = snapshot.calls();
    for (filter, wanted) in query::pairs(request) {
        match &*filter {
            "method" => calls.retain(|call| call.method.as_str().eq_ignore_ascii_case(&wanted)),
            "path" => calls.retain(|call| fits_template(&call.path, &wanted)),
            "prefix" => calls.retain(|call| call.path.starts_with(&*wanted)),
            "status" => {
                calls.retain(|call| call.status.is_some_and(|status| status.as_str() == wanted));
            }
            _ => {
                let detail = format!(
                    "`{}` is no filter: use `method`, `path`, `prefix` or `status`",
                    excerpt(&filter)
                );
                return Err(Problem::new(StatusCode::BAD_REQUEST, detail));
            }
        }
    }
    let mut response = Response::new(calls.iter().map(to_json).collect::<Json>().to_vec().into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// Whether the path is `template`, in which a segment such as `{id}` stands for any.
fn fits_template(path: &str, template: &str) -> bool {
    let mut segments = path.split('/').zip(template.split('/'));
    path.split('/').count() == template.split('/').count()
        && segments.all(|(sent, wanted)| {
            wanted.starts_with('{') || sent == wanted || query::percent_decoded(sent) == wanted
        })
}

fn to_json(call: &MockCall) -> Json {
    let headers = call.headers.keys().map(|name| {
        let values = call
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        (name.as_str(), values.collect::<Vec<_>>().join(", ").into())
    });
    let body = match Json::parse(call.body.as_bytes()) {
        Ok(value) => value,
        Err(_) if call.body.is_empty() => Json::Null,
        Err(_) => call.body.as_str().into(),
    };
    Json::object([
        ("method", call.method.as_str().into()),
        ("path", call.path.as_str().into()),
        ("query", call.query.as_str().into()),
        ("headers", Json::object(headers)),
        ("body", body),
        ("status", call.status.map_or(Json::Null, |status| i64::from(status.as_u16()).into())),
        ("mismatch", call.mismatch.as_deref().map_or(Json::Null, Json::from)),
    ])
}
