//! The calls that name a rule: looking a key up, and every change.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tower_weir_core::callers::{BlockError, Callers, Fingerprint, ResolveError};
use tower_weir_core::key::KeyRecord;
use tower_weir_core::{BreakerState, EventKind, LayerKind, whole_seconds};

use super::{Access, Api, ApiError, NamedRule, caller_json, merged};
use crate::Monitor;

const MAX_BLOCK: Duration = Duration::from_secs(366 * 24 * 3_600);
/// How long the answer waits for a shared rule's store to confirm a block, and how often it looks.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
const STORE_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Usage,
    Reset,
    Block,
    Unblock,
    Force,
    RefuseShare,
}

impl Action {
    pub(super) const ALL: [(&str, Self); 6] = [
        ("usage", Self::Usage),
        ("reset", Self::Reset),
        ("block", Self::Block),
        ("unblock", Self::Unblock),
        ("force", Self::Force),
        ("refuse-share", Self::RefuseShare),
    ];

    /// Why it cannot be done to this rule, if it cannot.
    fn obstacle(self, rule: &NamedRule) -> Option<&'static str> {
        let kind = rule.handle.reporter().kind();
        match self {
            Self::Force => {
                (kind != LayerKind::CircuitBreaker).then_some("is not a circuit breaker")
            }
            Self::RefuseShare => None,
            Self::Reset if kind != LayerKind::RateLimit => Some("is not a rate limit"),
            Self::Usage | Self::Reset | Self::Block | Self::Unblock => {
                rule.handle.key().is_none().then_some("has no key")
            }
        }
    }
}

impl Api {
    pub(super) async fn act(
        &self,
        action: Action,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Value, ApiError> {
        let access = self.access(headers)?;
        // A guest may look a key up, within what `find_key` allows.
        if action != Action::Usage {
            access.require_admin()?;
        }
        // The error is left out, since it may quote a key.
        let not_json = |_| ApiError::bad_request("the body must be a JSON object");
        let body: Value = serde_json::from_slice(body).map_err(not_json)?;
        let name = text(&body, "rule")?.to_owned();
        let rule = self.off_runtime(move |monitor| find_rule(monitor, &name, action)).await??;
        let key = async || self.find_key(&rule, text(&body, "key")?, access).await;
        let result = match action {
            Action::Usage => usage(&rule, &key().await?, access).await?,
            Action::Reset => reset(&rule, &key().await?).await?,
            Action::Block => block(&rule, &key().await?, text(&body, "for")?).await?,
            Action::Unblock => unblock(&rule, key().await, text(&body, "key")?).await?,
            Action::Force => force(&rule, text(&body, "state")?)?,
            Action::RefuseShare => set_refuse_share(&rule, &body["share"])?,
        };
        Ok(merged(rule.to_json(), result))
    }

    async fn find_key(
        &self,
        rule: &NamedRule,
        text: &str,
        access: Access,
    ) -> Result<KeyRecord, ApiError> {
        let is_fingerprint = Fingerprint::parse(text).is_some();
        // Otherwise a guest could try out guesses of a secret key, or of whose fingerprint it is.
        if !is_fingerprint && !rule.handle.reveals_keys() {
            access.require_admin()?;
        }
        let handle = rule.handle.clone();
        let text = text.to_owned();
        let resolve = move |_: &_| {
            let key = handle.key().ok_or(ResolveError::NotAValue)?;
            handle.reporter().callers().resolve(key, &text)
        };
        self.off_runtime(resolve).await?.map_err(|error| match error {
            ResolveError::UnknownFingerprint => ApiError::new(
                StatusCode::NOT_FOUND,
                "this instance has not seen that fingerprint lately: give the key's value",
            ),
            ResolveError::NotAValue => ApiError::bad_request(
                "that cannot be a value of the rule's key: give an address for `client-ip`, and put \
                 commas between the parts of a combined key",
            ),
            ResolveError::UnknownType => ApiError::new(
                StatusCode::NOT_FOUND,
                "this instance has seen no key of that form lately, so it cannot tell how the app \
                 holds it: ask an instance that the caller has reached",
            ),
        })
    }
}

fn text<'a>(body: &'a Value, member: &str) -> Result<&'a str, ApiError> {
    let text = body[member].as_str().map(str::trim).filter(|text| !text.is_empty());
    text.ok_or_else(|| ApiError::bad_request(format_args!("give `{member}` as a string")))
}

/// Rules of different kinds can share a name, and are then told apart as in `rate_limit/api`.
fn find_rule(monitor: &Monitor, wanted: &str, action: Action) -> Result<NamedRule, ApiError> {
    let all = NamedRule::all(monitor);
    let full_name = |rule: &NamedRule| format!("{}/{}", rule.kind(), rule.name);
    let named = all.iter().filter(|rule| *rule.name == *wanted || full_name(rule) == wanted);
    let fitting: Vec<_> = named.clone().filter(|rule| action.obstacle(rule).is_none()).collect();
    match (&*fitting, named.clone().find_map(|rule| action.obstacle(rule))) {
        (&[rule], _) => Ok(rule.clone()),
        ([], Some(obstacle)) => Err(ApiError::bad_request(format_args!("{wanted:?} {obstacle}"))),
        ([], None) => {
            let names = all.iter().filter(|rule| action.obstacle(rule).is_none());
            let names = Vec::from_iter(names.map(|rule| &*rule.name)).join(", ");
            let detail = format!("no rule is named {wanted:?}; this applies to [{names}]");
            Err(ApiError::new(StatusCode::NOT_FOUND, detail))
        }
        (several, _) => {
            let names = Vec::from_iter(several.iter().map(|rule| full_name(rule))).join(" or ");
            Err(ApiError::bad_request(format_args!("several rules have that name: say {names}")))
        }
    }
}

async fn usage(rule: &NamedRule, key: &KeyRecord, access: Access) -> Result<Value, ApiError> {
    let usage = match rule.handle.operable().usage(key) {
        Some(pending) => pending.await?,
        None => Default::default(),
    };
    let limits = usage.limits.iter().map(|limit| {
        json!({
            "limit": limit.limit,
            "used": limit.used,
            "quota": limit.quota,
            "remaining": limit.remaining,
            "resets_in_seconds": limit.resets_in.map(whole_seconds),
        })
    });
    let block = rule.handle.reporter().callers().refusal_for(key).and_then(|it| it.retry_after());
    let standing = json!({
        "plan": usage.plan,
        "limits": Vec::from_iter(limits),
        "blocked_for_seconds": block.map(whole_seconds),
    });
    Ok(merged(caller_json(&rule.handle, key, access), standing))
}

async fn reset(rule: &NamedRule, key: &KeyRecord) -> Result<Value, ApiError> {
    let reporter = rule.handle.reporter();
    if let Some(pending) = rule.handle.operable().reset(key) {
        reporter.emit(EventKind::KeyReset { key: reporter.callers().fingerprint(key) });
        if pending.await.is_err() {
            // It holds on this instance, and is sent to the store when that is back.
            let caller = caller_json(&rule.handle, key, Access::Admin);
            return Ok(merged(caller, json!({ "pending": true })));
        }
    }
    usage(rule, key, Access::Admin).await
}

async fn block(rule: &NamedRule, key: &KeyRecord, duration: &str) -> Result<Value, ApiError> {
    // In lower case, as humantime would read "5M" as five months.
    let duration = humantime::parse_duration(&duration.to_lowercase()).ok();
    let duration = duration.filter(|it| !it.is_zero() && *it <= MAX_BLOCK).ok_or_else(|| {
        ApiError::bad_request("`for` must be a time with its unit, such as 10m or 1h, up to a year")
    })?;
    let callers = rule.handle.reporter().callers();
    callers.block(key, duration, false).map_err(|error| match error {
        BlockError::MissingKey => ApiError::bad_request("requests with no key cannot be blocked"),
        BlockError::Full => ApiError::new(StatusCode::CONFLICT, "the rule has too many blocks"),
    })?;
    let is_sent = is_sent_to_store(callers, callers.fingerprint(key)).await;
    let result = json!({ "blocked_for_seconds": whole_seconds(duration), "pending": !is_sent });
    Ok(merged(caller_json(&rule.handle, key, Access::Admin), result))
}

/// The key is not known if `text` is the fingerprint of a block that another instance made.
async fn unblock(
    rule: &NamedRule,
    key: Result<KeyRecord, ApiError>,
    text: &str,
) -> Result<Value, ApiError> {
    let callers = rule.handle.reporter().callers();
    let (fingerprint, was_blocked) = match (key, Fingerprint::parse(text)) {
        (_, Some(given)) if callers.unblock_fingerprint(given) => (given, true),
        (Ok(key), _) => (callers.fingerprint(&key), callers.unblock(&key)),
        (Err(error), _) => return Err(error),
    };
    let is_sent = is_sent_to_store(callers, fingerprint).await;
    let fingerprint = fingerprint.to_string();
    Ok(json!({ "fingerprint": fingerprint, "was_blocked": was_blocked, "pending": !is_sent }))
}

/// Waits a little for the change to reach the rule's store. A rule that has none is done at once.
async fn is_sent_to_store(callers: Callers<'_>, key: Fingerprint) -> bool {
    let sent = async {
        while callers.unsent_blocks().iter().any(|entry| entry.fingerprint == key) {
            tokio::time::sleep(STORE_POLL).await;
        }
    };
    tokio::time::timeout(STORE_TIMEOUT, sent).await.is_ok()
}

fn force(rule: &NamedRule, word: &str) -> Result<Value, ApiError> {
    let state = match &*word.to_ascii_lowercase() {
        "open" => Some(BreakerState::Open),
        "closed" => Some(BreakerState::Closed),
        "auto" => None,
        _ => return Err(ApiError::bad_request("`state` must be open, closed or auto")),
    };
    let cannot = || ApiError::bad_request("that breaker cannot be forced");
    rule.handle.operable().force(state).ok_or_else(cannot)?;
    rule.handle.reporter().emit(EventKind::Forced { state });
    Ok(json!({ "state": state.map_or("auto", BreakerState::as_str) }))
}

fn set_refuse_share(rule: &NamedRule, share: &Value) -> Result<Value, ApiError> {
    let not_a_share = || ApiError::bad_request("give `share` as a number from 0 to 1");
    let share = share.as_f64().ok_or_else(not_a_share)?;
    rule.handle.set_refuse_share(share).map_err(|_| not_a_share())?;
    rule.handle.reporter().emit(EventKind::RefuseShareSet { share });
    Ok(json!({ "share": share }))
}
