//! The `[[mock]]` rules of a policy file.

mod condition;
mod escaping;
mod response;
mod sequence;
mod template;

use std::path::Path;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Body;
use tower_weir_concurrency::{ConcurrencyLayer, ConcurrencyLimiter, ConcurrencyPermit};
use tower_weir_config::{
    Delay, Located, Match, Matcher, MockAnswer, MockRule, PolicyError, PolicyFile, Route, Share,
    SourceFile,
};

use self::condition::Condition;
pub(crate) use self::condition::RequestView;
pub(crate) use self::response::Outcome;
use self::response::ResponseTemplate;
use self::sequence::Positions;
use crate::body::{BoxError, MockBody};
use crate::distance::path_distance;
use crate::escape::excerpt;
use crate::problem::Problem;

/// Called with each file just before it is read, so that it can be watched.
pub(crate) type OnRead<'a> = &'a mut dyn FnMut(&Path);

pub(crate) struct Rules {
    rules: Vec<Rule>,
    matcher: Matcher,
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
struct Rule {
    title: String,
    condition: Condition,
    answers: Vec<ResponseTemplate>,
    cycle: bool,
    positions: Positions,
    delay: Option<Delay>,
    error: Option<ResponseTemplate>,
    error_share: f64,
    drop_share: f64,
    capacity: Option<ConcurrencyLimiter>,
}

impl Rules {
    pub(crate) fn new(policies: &[&PolicyFile], on_read: OnRead<'_>) -> Result<Self, PolicyError> {
        let tables = policies
            .iter()
            .flat_map(|policy| policy.mock.iter().map(|table| (table, &policy.source)));
        let rules = tables.map(|(table, source)| Rule::new(table, source, on_read));
        let rules = rules.collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            matcher: rules.iter().map(|rule| rule.condition.head.clone()).collect(),
            rules,
            warnings: Vec::new(),
        })
    }

    /// The `respond` of a gateway's route, as one rule that takes every request.
    pub(crate) fn for_route(
        route: &Located<Route>,
        source: &SourceFile,
        on_read: OnRead<'_>,
    ) -> Result<Self, PolicyError> {
        let head = route.matching();
        let mut warnings = Vec::new();
        let answers = route.respond.iter().map(|table| {
            let mut compile =
                |table| ResponseTemplate::new(table, StatusCode::OK, &head, source, on_read);
            let literal = MockAnswer { quote: Some(false), ..table.clone() };
            // Stored policies have routes with `{{...}}` that was never meant as a placeholder.
            compile(table).or_else(|problem| {
                let error = |problem| source.error_in(route, "respond", problem);
                warnings.push(
                    error(format!("{problem}; until then it is sent as written")).to_string(),
                );
                compile(&literal).map_err(error)
            })
        });
        let rule = Rule {
            answers: answers.collect::<Result<_, _>>()?,
            condition: Condition::of_head(head),
            ..Rule::default()
        };
        Ok(Self { rules: vec![rule], matcher: [Match::any()].into_iter().collect(), warnings })
    }

    /// The response of the only rule, if that is all that it ever does.
    pub(crate) fn constant(&self) -> Option<&Response<Bytes>> {
        match &*self.rules {
            [Rule { answers, .. }] if answers.len() == 1 => answers[0].constant(),
            _ => None,
        }
    }

    pub(crate) fn restart_sequences(&self) {
        self.rules.iter().for_each(|rule| rule.positions.clear());
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = String> {
        self.rules.iter().map(|rule| rule.title.clone())
    }

    /// The rules that match as far as the request's head can tell.
    fn candidates(&self, request: &Parts) -> impl Iterator<Item = &Rule> {
        let indices = self.matcher.exactly(request);
        indices.map(|index| &self.rules[index]).filter(|rule| rule.condition.takes_query(request))
    }

    /// Whether the body has to be read, to match a rule or because one is going to answer.
    pub(crate) fn needs_body(&self, request: &Parts) -> bool {
        self.candidates(request).any(|rule| rule.answers() || rule.condition.reads_body())
    }

    /// Whether a rule may answer the request that a CORS preflight asks about.
    pub(crate) fn may_answer(&self, asked: &Parts) -> bool {
        self.rules.iter().any(|rule| rule.answers() && rule.condition.may_take(asked))
    }

    /// Waits out the delays of the rules that match, and says what they do, if anything.
    pub(crate) async fn apply<B>(
        &self,
        call: &RequestView<'_>,
        body: &mut MockBody<B>,
    ) -> Option<Outcome>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let matching = || self.candidates(call.head).filter(|rule| rule.condition.takes_body(call));
        let fault_rules = matching().filter(|rule| !rule.answers());
        let rules: Vec<&Rule> = fault_rules.chain(matching().find(|rule| rule.answers())).collect();
        let mut slots = Vec::new();
        for rule in rules {
            match rule.take_slot().await {
                Ok(slot) => slots.extend(slot),
                Err(problem) => return Some(Outcome::Answer(problem.into_response())),
            }
            // The response is chosen before the delay, so that a sequence follows the order of arrival.
            let draw = fastrand::f64();
            let faults = rule.drop_share + rule.error_share;
            let answer =
                if draw < faults { rule.error.as_ref() } else { rule.next_answer(call.head) };
            response::pause(rule.delay).await;
            match answer {
                _ if draw < rule.drop_share => return Some(Outcome::Drop),
                // Read only now, as a stream that passes through may not end until it is answered.
                Some(error) if draw < faults && error.quotes_body() => {
                    return Some(match body.buffer().await {
                        Ok(body) => {
                            error
                                .render(&RequestView::new(call.head, &body), &rule.condition.head)
                                .await
                        }
                        Err(unread) => Outcome::Answer(unread.into_response()),
                    });
                }
                Some(answer) => return Some(answer.render(call, &rule.condition.head).await),
                None => {}
            }
        }
        None
    }

    /// The rule most like the request, how far off it is, and how it differs.
    pub(crate) fn nearest(&self, call: &RequestView<'_>) -> Option<(f64, String)> {
        let scored = self.rules.iter().filter(|rule| rule.answers()).map(|rule| {
            let head = &rule.condition.head;
            let path = call.head.uri.path();
            let paths = head.patterns().iter().filter(|_| head.pattern_of(path).is_none());
            let off_path =
                paths.map(|pattern| path_distance(&pattern.to_string(), path)).reduce(f64::min);
            let misses = rule.condition.misses(call);
            let others = misses.len().saturating_sub(usize::from(off_path.is_some()));
            (off_path.unwrap_or(0.0) + others as f64 / 16.0, rule, misses)
        });
        let (distance, rule, misses) = scored.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((distance, format!("{}, but {}", rule.title, misses.join(" and "))))
    }
}

impl Rule {
    fn new(
        table: &Located<MockRule>,
        source: &SourceFile,
        on_read: OnRead<'_>,
    ) -> Result<Self, PolicyError> {
        let invalid = |key: &str, problem: &str| source.error_in(table, key, problem);
        let condition = Condition::new(table).map_err(|problem| invalid("json", &problem))?;
        let mut answer = |key, answer, status| {
            ResponseTemplate::new(answer, status, &condition.head, source, on_read)
                .map_err(|problem| invalid(key, &problem))
        };
        let answers = table.respond.iter().map(|table| answer("respond", table, StatusCode::OK));
        let answers = answers.collect::<Result<Vec<_>, _>>()?;
        let error = table
            .error
            .as_ref()
            .map(|table| answer("error", table, StatusCode::INTERNAL_SERVER_ERROR));
        let [error_share, drop_share] = [table.error_share, table.drop_share]
            .map(|share| share.map_or(0.0, |Share(share)| share));

        let has_effect = table.delay.is_some()
            || table.capacity.is_some()
            || table.error_share.or(table.drop_share).is_some();
        if error.is_some() && table.error_share.is_none() {
            return Err(invalid("error", "say how often, with `error_share`"));
        }
        if error_share + drop_share > 1.0 + 1e-9 {
            return Err(invalid("drop_share", "with `error_share` it is over 100%"));
        }
        if answers.is_empty() && !has_effect {
            let cause = "the rule does nothing: give it `respond`, a `delay`, a share of faults \
                         or a `capacity`";
            return Err(source.error(table, cause));
        }
        Ok(Self {
            title: title(table),
            condition,
            answers,
            cycle: table.cycle,
            positions: Positions::default(),
            delay: table.delay,
            error: error
                .transpose()?
                .or_else(|| table.error_share.map(|_| ResponseTemplate::failure())),
            error_share,
            drop_share,
            capacity: capacity(table).map_err(|(key, problem)| invalid(key, &problem))?,
        })
    }

    fn answers(&self) -> bool {
        !self.answers.is_empty()
    }

    fn next_answer(&self, request: &Parts) -> Option<&ResponseTemplate> {
        let last = self.answers.len().checked_sub(1)?;
        let position = if last == 0 {
            0
        } else {
            self.positions.advance(&self.condition.head, request.uri.path())
        };
        self.answers.get(if self.cycle {
            position % self.answers.len()
        } else {
            position.min(last)
        })
    }

    async fn take_slot(&self) -> Result<Option<ConcurrencyPermit>, Problem> {
        let Some(capacity) = &self.capacity else { return Ok(None) };
        capacity.acquire().await.map(Some).map_err(|refusal| {
            let problem =
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, refusal.reason().describe());
            problem.with_header(header::RETRY_AFTER, HeaderValue::from_static("1"))
        })
    }
}

fn capacity(table: &MockRule) -> Result<Option<ConcurrencyLimiter>, (&'static str, String)> {
    let Some(capacity) = table.capacity else {
        let stray = table.queue.map(|_| "queue").or(table.wait.map(|_| "wait"));
        return stray
            .map_or(Ok(None), |key| Err((key, "it needs a `capacity` to wait for".into())));
    };
    let mut builder = ConcurrencyLayer::builder(capacity as usize).name("mock");
    if let Some(queue) = table.queue {
        builder = builder.queue(queue as usize);
    }
    if let Some(wait) = table.wait {
        builder = builder.wait(wait.0);
    }
    let layer = builder.build().map_err(|error| (error.setting(), error.problem().to_owned()))?;
    Ok(Some(layer.limiter()))
}

/// Such as `POST /pets (rule "create")`.
fn title(table: &MockRule) -> String {
    let listed = |items: Vec<String>, none: &str| {
        if items.is_empty() { none.to_owned() } else { items.join(",") }
    };
    let methods = listed(table.method.iter().map(|method| method.0.to_string()).collect(), "ANY");
    let paths = listed(table.matching().patterns().iter().map(ToString::to_string).collect(), "/*");
    let name =
        table.name.as_ref().map_or_else(String::new, |name| format!(" \"{}\"", excerpt(name)));
    format!("{methods} {paths} (rule{name})")
}
