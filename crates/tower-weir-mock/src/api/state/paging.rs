//! One page of a list: what the query asks for, and what the envelope says of it.
//!
//! Parameters and fields are recognised by name, whatever their case and punctuation, so `pagesize`
//! covers `pageSize`, `page_size` and `page[size]`. A cursor is the id of the last item seen.

use std::ops::Range;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, header};

use super::render::Renderer;
use super::store::Item;
use crate::api::{Location, Operation, Parameter};
use crate::json::{Json, Map};
use crate::names::{is_one_of, normalized};
use crate::query;
use crate::schema::{Id, Schemas, Types};

const LIMIT: &[&str] = &[
    "limit",
    "perpage",
    "pagesize",
    "size",
    "count",
    "maxresults",
    "maxitems",
    "max",
    "top",
    "take",
    "first",
    "pagelen",
    "pagelimit",
    "itemsperpage",
    "resultsperpage",
];
const OFFSET: &[&str] = &["offset", "skip", "start", "startat", "startindex", "pageoffset"];
const PAGE: &[&str] = &["page", "pagenumber", "pagenum", "pageno", "pageindex", "currentpage"];
const AFTER: &[&str] = &[
    "cursor",
    "after",
    "afterid",
    "startingafter",
    "startcursor",
    "pagetoken",
    "pagecursor",
    "pageafter",
    "nexttoken",
    "nextcursor",
    "nextpagetoken",
    "continuationtoken",
    "marker",
];
const BEFORE: &[&str] = &["before", "beforeid", "endingbefore", "pagebefore"];
const TOTAL: &[&str] = &[
    "total",
    "totalcount",
    "totalitems",
    "totalresults",
    "totalelements",
    "totalentries",
    "totalrecords",
    "totalsize",
    "xtotal",
    "xtotalcount",
    "odatacount",
];
const PAGE_COUNT: &[&str] = &["pages", "totalpages", "pagecount", "lastpage", "xtotalpages"];
const HAS_MORE: &[&str] = &["hasmore", "hasnext", "hasnextpage", "more"];
/// For a request that names a page but no size, where the description gives no default.
const DEFAULT_PAGE_SIZE: usize = 20;
const MAX_PAGE_SIZE: usize = 1000;

pub(super) struct Page<'a> {
    request: &'a Parts,
    /// The whole collection.
    all: Vec<Item>,
    range: Range<usize>,
    limit: usize,
    /// The size that pages have for the same request once it names a page by number.
    numbered_limit: usize,
    /// 1, or 0 if the description counts pages from there.
    first_page: usize,
    /// The parameter with which a link asks for another page.
    link_parameter: String,
}

impl<'a> Page<'a> {
    /// `items` is the collection in order, with its tombstones.
    pub(super) fn select(
        mut items: Vec<Item>,
        request: &'a Parts,
        operation: &Operation,
        schemas: &Schemas,
    ) -> Self {
        let sent = |names| {
            query::pairs(request).find(|(name, value)| is_one_of(name, names) && !value.is_empty())
        };
        let number = |names| sent(names)?.1.parse::<usize>().ok();
        let declared = |names| {
            operation
                .parameters
                .iter()
                .find(|it| it.location == Location::Query && is_one_of(&it.name, names))
        };
        let default = |it: &Parameter| {
            schemas.subschemas(it.schema).find_map(|schema| schema.default.as_f64())
        };
        let minimum = |it: &Parameter| {
            schemas
                .subschemas(it.schema)
                .find_map(|schema| Some(schema.number.as_ref()?.minimum.as_ref()?.value.as_f64()))
        };
        let counts_from_zero =
            declared(PAGE).and_then(|it| default(it).or(minimum(it))) == Some(0.0);
        let first_page = usize::from(!counts_from_zero);
        let default_limit = declared(LIMIT)
            .and_then(default)
            .map(|limit| limit as usize)
            .filter(|&limit| limit > 0);
        let stated_limit = number(LIMIT).or(default_limit).map(|limit| limit.min(MAX_PAGE_SIZE));
        let numbered_limit = stated_limit.unwrap_or(DEFAULT_PAGE_SIZE);
        let limit = match number(PAGE) {
            Some(_) => numbered_limit,
            None => stated_limit.unwrap_or(MAX_PAGE_SIZE),
        };

        let index_of = |id: &str| items.iter().position(|item| *item.id.to_text() == *id);
        let live_before =
            |index: usize| items[..index].iter().filter(|item| item.fields.is_some()).count();
        // Some APIs call their cursor `page` or `offset`.
        let named_cursor =
            [PAGE, OFFSET].into_iter().filter(|names| number(names).is_none()).find_map(sent);
        let after = sent(AFTER)
            .or(named_cursor)
            .and_then(|(_, id)| index_of(&id))
            .map(|index| live_before(index + 1));
        let before = sent(BEFORE).and_then(|(_, id)| index_of(&id)).map(live_before);
        let by_page =
            number(PAGE).map(|page| page.saturating_sub(first_page).saturating_mul(limit));
        let start =
            after.or(before.map(|end| end.saturating_sub(limit))).or(number(OFFSET)).or(by_page);

        items.retain(|item| item.fields.is_some());
        let start = start.unwrap_or(0).min(items.len());
        let end = (start + limit).min(before.unwrap_or(items.len())).max(start);
        let kinds = [AFTER, OFFSET, PAGE];
        let link_parameter = kinds.into_iter().find_map(sent).map(|(name, _)| name.into_owned());
        let link_parameter =
            link_parameter.or_else(|| Some(kinds.into_iter().find_map(declared)?.name.to_string()));
        let link_parameter = link_parameter.unwrap_or_else(|| "offset".to_owned());
        let range = start..end;
        Self { request, all: items, range, limit, numbered_limit, first_page, link_parameter }
    }

    pub(super) fn items(&self) -> &[Item] {
        &self.all[self.range.clone()]
    }

    /// Ends the page early, after this many items.
    pub(super) fn truncate(&mut self, count: usize) {
        self.range.end = self.range.end.min(self.range.start + count);
    }

    fn next_start(&self) -> Option<usize> {
        Some(self.range.end).filter(|&end| end < self.all.len())
    }

    fn previous_start(&self) -> Option<usize> {
        (self.range.start > 0).then(|| self.range.start.saturating_sub(self.limit))
    }

    fn page_number(&self, start: usize) -> usize {
        self.first_page + start.div_ceil(self.numbered_limit.max(1))
    }

    /// The value with which the parameter `name` asks for the page that starts here.
    fn position(&self, name: &str, start: usize) -> Json {
        match name {
            _ if is_one_of(name, PAGE) => count(self.page_number(start)),
            _ if is_one_of(name, OFFSET) => count(start),
            _ => start.checked_sub(1).map_or("".into(), |last| self.all[last].id.clone()),
        }
    }

    fn link(&self, start: usize) -> String {
        let is_position =
            |name: &str| [AFTER, BEFORE, OFFSET, PAGE].iter().any(|names| is_one_of(name, names));
        // A page that was cut short for its bytes ends where no page number leads.
        let has_no_number =
            is_one_of(&self.link_parameter, PAGE) && !start.is_multiple_of(self.numbered_limit);
        let parameter = if has_no_number { "offset" } else { &self.link_parameter };
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query::pairs(self.request).filter(|(name, _)| !is_position(name)))
            .append_pair(parameter, &self.position(parameter, start).to_text())
            .finish();
        let host = self.request.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let host =
            self.request.uri.authority().map(|host| host.as_str()).or(host).unwrap_or("localhost");
        let scheme = self.request.uri.scheme_str().unwrap_or("http");
        format!("{scheme}://{host}{}?{query}", self.request.uri.path())
    }

    /// The value of a field or header that holds a count or a flag. `has_total` is whether a
    /// sibling has the total, in which case `count` is that of the page.
    fn figure(&self, name: &str, has_total: bool) -> Option<Json> {
        let is = |names| is_one_of(name, names);
        Some(match name {
            _ if is(&["count", "size"]) && has_total || is(&["numberofelements"]) => {
                count(self.range.len())
            }
            _ if is(TOTAL) || is(&["count"]) => count(self.all.len()),
            _ if is(PAGE_COUNT) => count(self.all.len().div_ceil(self.limit.max(1))),
            _ if is(HAS_MORE) => Json::Bool(self.next_start().is_some()),
            _ if is(&["islast", "islastpage"]) => Json::Bool(self.next_start().is_none()),
            _ if is(&["hasprevious", "haspreviouspage", "hasprev"]) => {
                Json::Bool(self.range.start > 0)
            }
            _ if is(LIMIT) && !is(&["first"]) => count(self.limit),
            _ if is(OFFSET) => count(self.range.start),
            _ if is(PAGE) => count(self.page_number(self.range.start)),
            _ => return None,
        })
    }

    /// Puts this page's figures, cursors and links in place of the generated ones.
    pub(super) fn describe(
        &self,
        envelope: &Json,
        schema: Id,
        renderer: &mut Renderer<'_>,
    ) -> Json {
        self.describe_inside(envelope, schema, None, renderer)
    }

    /// `leads_to` is the start of the page that an enclosing field such as `next_page` is about.
    fn describe_inside(
        &self,
        object: &Json,
        schema: Id,
        leads_to: Option<usize>,
        renderer: &mut Renderer<'_>,
    ) -> Json {
        let schemas = renderer.schemas;
        let has_total = object.fields().any(|(name, _)| is_one_of(name, TOTAL));
        let mut fields = Map::default();
        for (name, generated) in object.fields() {
            let field = schemas.field(schema, name).unwrap_or(Id::ANYTHING);
            let letters = normalized(name);
            let figure = self
                .figure(name, has_total)
                .filter(|_| leads_to.is_none() && !generated.is_container());
            let neighbour = match &*letters {
                _ if leads_to.is_some() => Some(leads_to),
                _ if letters.contains("next")
                    || is_one_of(name, AFTER)
                    || letters == "endcursor" =>
                {
                    Some(self.next_start())
                }
                _ if letters.contains("prev") || is_one_of(name, BEFORE) => {
                    Some(self.previous_start())
                }
                _ => None,
            };
            let candidates = match (figure, neighbour, generated) {
                (Some(figure), ..) => vec![figure.clone(), Json::String(figure.to_text())],
                (_, Some(None), _) => {
                    // There is no such page: null, or else left out, or else empty.
                    let is_required =
                        schemas.objects(schema).any(|rules| rules.required.contains(name));
                    if !is_required && !renderer.accepts(field, &Json::Null) {
                        continue;
                    }
                    vec![Json::Null, "".into(), Json::Bool(false), count(0)]
                }
                (_, start, Json::Object(_)) => {
                    vec![self.describe_inside(generated, field, start.flatten(), renderer)]
                }
                (_, Some(Some(start)), _) => self.pointers(&letters, generated, start),
                (_, None, Json::Array(_)) if letters == "errors" => vec![Json::from_iter([])],
                (_, None, _) => Vec::new(),
            };
            // Without a schema, the example's own type decides between 2 and "2".
            let keeps_type = |value: &Json| {
                field != Id::ANYTHING
                    || value.is_null()
                    || generated.is_null()
                    || Types::of(value) == Types::of(generated)
            };
            let value = candidates
                .into_iter()
                .find(|value| keeps_type(value) && renderer.accepts(field, value));
            fields.insert(name.clone(), value.unwrap_or_else(|| generated.clone()));
        }
        fields.into()
    }

    /// The ways in which a field of this name may point to the page at `start`, likeliest first.
    fn pointers(&self, name: &str, generated: &Json, start: usize) -> Vec<Json> {
        let link = Json::from(self.link(start));
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_cursor = has(&["cursor", "token", "after", "marker"]);
        let position =
            self.position(if is_cursor { "cursor" } else { &self.link_parameter }, start);
        let is_url = |text: &str| text.starts_with("http") || text.starts_with('/');
        let is_bare =
            matches!(name, "next" | "prev" | "previous") && !is_one_of(&self.link_parameter, AFTER);
        let is_link = has(&["url", "uri", "link", "href", "path"])
            || is_bare
            || generated.as_str().is_some_and(is_url);
        let mut pointers =
            vec![Json::String(position.to_text()), position, link.clone(), Json::Bool(true)];
        if is_link && !is_cursor {
            pointers.insert(0, link);
        }
        pointers
    }

    /// Corrects the described headers that hold figures, and `Link` (RFC 8288).
    pub(super) fn correct_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in headers.iter_mut() {
            let name = name.as_str();
            let figure = self.figure(name.strip_prefix("x-").unwrap_or(name), false);
            if let Some(figure) = figure.and_then(|figure| figure.to_string().parse().ok()) {
                *value = figure;
            }
        }
        if headers.remove(header::LINK).is_some() {
            let pages =
                [("next", self.next_start()), ("prev", self.previous_start()), ("first", Some(0))];
            let links = pages.iter().filter_map(|(rel, start)| {
                Some(format!("<{}>; rel=\"{rel}\"", self.link((*start)?)))
            });
            let links = HeaderValue::try_from(links.collect::<Vec<_>>().join(", "));
            headers.extend(links.ok().map(|links| (header::LINK, links)));
        }
    }
}

fn count(count: usize) -> Json {
    (count as i64).into()
}
