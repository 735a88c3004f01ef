//! `weir top`, `usage`, `reset`, `block` and `unblock`: clients of a monitor's JSON API.

use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Duration;

use bytes::Bytes;
use clap::{Args, Subcommand};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::Failure;

const TOKEN_VARIABLE: &str = "WEIR_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER: usize = 16 << 20;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Shows who is refused most, who is busiest and who is blocked, for each rule with a key
    Top(Admin),
    /// Shows what a key has used of a rule
    Usage(Target),
    /// Gives a key its whole allowance back
    Reset(Target),
    /// Refuses a key's requests for a time
    Block {
        #[command(flatten)]
        target: Target,
        /// How long, such as 10m or 1h
        #[arg(long = "for", value_name = "TIME", default_value = "1h")]
        duration: String,
    },
    /// Lifts a key's block or ban
    Unblock(Target),
}

#[derive(Args)]
pub(crate) struct Target {
    /// The rule's name
    rule: String,
    /// The key's value, or its fingerprint
    key: String,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Args)]
pub(crate) struct Admin {
    /// The address of the admin page. Its token is read from WEIR_ADMIN_TOKEN
    #[arg(long = "admin", value_name = "URL", default_value = "http://127.0.0.1:9901")]
    url: String,
    /// Prints the API's answer as it is
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(command: Command) -> Result<(), Failure> {
    let (name, target, duration) = match command {
        Command::Top(admin) => return admin.print(&admin.call("top", None).await?, top_text),
        Command::Usage(target) => ("usage", target, None),
        Command::Reset(target) => ("reset", target, None),
        Command::Block { target, duration } => ("block", target, Some(duration)),
        Command::Unblock(target) => ("unblock", target, None),
    };
    let Target { rule, key, admin } = target;
    let answer =
        admin.call(name, Some(json!({ "rule": rule, "key": key, "for": duration }))).await?;
    admin.print(&answer, |answer| key_text(name, answer))
}

impl Admin {
    async fn call(&self, name: &str, body: Option<Value>) -> Result<Value, Failure> {
        let scheme = if self.url.contains("://") { "" } else { "http://" };
        let uri = format!("{scheme}{}/api/{name}", self.url.trim_end_matches('/'));
        let uri: Uri = uri.parse().map_err(|_| "--admin is not a URL")?;
        let host =
            uri.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();

        let mut request = if body.is_some() { Request::post(&uri) } else { Request::get(&uri) };
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        if !token.trim().is_empty() {
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            let value = value.map_err(|_| format!("{TOKEN_VARIABLE} must be printable ASCII"))?;
            request = request.header(AUTHORIZATION, value);
        }
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = request.header(CONTENT_TYPE, "application/json").body(body.into())?;

        let answer = tokio::time::timeout(TIMEOUT, send(request)).await;
        let (status, body) = answer.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            let cause = std::iter::successors(Some(&*error), |error| error.source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            format!(
                "no answer from {host}: {cause}; is that the `admin` address? Give it with --admin"
            )
        })?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["detail"].as_str() {
            _ if status.is_success()
                && (answer["rule"].is_string() || answer["rules"].is_array()) =>
            {
                Ok(answer)
            }
            Some(detail) if status == StatusCode::UNAUTHORIZED => {
                Err(format!("{detail}: set {TOKEN_VARIABLE}").into())
            }
            Some(detail) => Err(detail.into()),
            None => {
                Err(format!("{host} answers {status}, and not as weir's admin page does").into())
            }
        }
    }

    fn print(&self, answer: &Value, as_text: impl Fn(&Value) -> String) -> Result<(), Failure> {
        let text = if self.json { format!("{answer:#}\n") } else { as_text(answer) };
        match std::io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

async fn send(request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes), Failure> {
    let client = Client::builder(TokioExecutor::new());
    let response = if request.uri().scheme_str() == Some("https") {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no aws-lc")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = HttpsConnectorBuilder::new().with_provider_and_native_roots(provider)?;
        client.build(tls.https_only().enable_http1().build()).request(request).await?
    } else {
        client.build_http().request(request).await?
    };
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_ANSWER).collect().await;
    Ok((status, body.map_err(|error| error as Failure)?.to_bytes()))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn word(text: &Value) -> &str {
    text.as_str().unwrap_or_default()
}

fn time(seconds: &Value) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(seconds.as_u64().unwrap_or(0)))
}

/// The fingerprint, and the value if it may be shown.
fn caller(caller: &Value) -> String {
    match (caller["fingerprint"].as_str(), caller["value"].as_str()) {
        (Some(fingerprint), Some(value)) => format!("{fingerprint}  {value}"),
        (Some(fingerprint), None) => fingerprint.into(),
        (None, _) => "requests with no key".into(),
    }
}

fn top_text(top: &Value) -> String {
    let mut text = String::new();
    for rule in items(&top["rules"]) {
        let mode = if rule["enforced"] == true { "" } else { ", not enforced" };
        _ = writeln!(text, "{} ({}{mode})", word(&rule["rule"]), word(&rule["kind"]));
        for (title, list, total) in
            [("refused most", "refused", "refusals"), ("busiest", "busiest", "requests")]
        {
            let count = rule[total].as_u64().unwrap_or(0);
            _ = writeln!(text, "  {title}, of {}", counted(count, total));
            for entry in items(&rule[list]) {
                let own = entry["count"].as_u64().unwrap_or(0);
                let share = 100.0 * own as f64 / count as f64;
                _ = writeln!(text, "  {own:>10} {share:>4.0}%  {}", caller(entry));
            }
        }
        if rule["blocks"] != 0 {
            _ = writeln!(text, "  blocked: {}", rule["blocks"]);
        }
        for block in items(&rule["blocked"]) {
            let left = time(&block["seconds_left"]).to_string();
            let cause = if block["ban"] == true { "  (banned)" } else { "" };
            _ = writeln!(text, "  {left:>16}  {}{cause}", caller(block));
        }
    }
    if text.is_empty() {
        text += "No rule with a key has had a request in the last two minutes.\n";
    } else if top["more_rules"] != 0 {
        let more = top["more_rules"].as_u64().unwrap_or(0);
        _ = writeln!(text, "and {}", counted(more, "quieter rules"));
    }
    text
}

/// Such as `2 refusals` or `1 refusal`.
fn counted(count: u64, plural: &str) -> String {
    let noun = if count == 1 { plural.trim_end_matches('s') } else { plural };
    format!("{count} {noun}")
}

fn key_text(command: &str, answer: &Value) -> String {
    let mut text = format!("{}: {}\n", word(&answer["rule"]), caller(answer));
    let mut line = |line: &str| _ = writeln!(text, "  {line}");
    match command {
        "reset" => line("reset"),
        "unblock" if answer["was_blocked"] == true => line("unblocked"),
        "unblock" => line("was not blocked"),
        _ => {}
    }
    if let Some(plan) = answer["plan"].as_str() {
        line(&format!("plan {plan}"));
    }
    for limit in items(&answer["limits"]) {
        let wait = &limit["resets_in_seconds"];
        let has_wait = wait.as_u64().is_some_and(|seconds| seconds > 0) && limit["used"] != 0;
        let more = if has_wait { format!(", more in {}", time(wait)) } else { String::new() };
        line(&format!(
            "{}: {} of {} used{more}",
            word(&limit["limit"]),
            limit["used"],
            limit["quota"]
        ));
    }
    if answer["blocked_for_seconds"].is_u64() {
        line(&format!("blocked for {}", time(&answer["blocked_for_seconds"])));
    }
    if answer["pending"] == true {
        line("Redis has not answered: the other instances will be told when it does");
    }
    if answer["enforced"] == false {
        line("the rule is off or in shadow mode, so it refuses nothing");
    }
    text
}
