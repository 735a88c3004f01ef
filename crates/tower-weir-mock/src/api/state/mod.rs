//! A stateful mock: what is created can be read, listed, replaced, patched and deleted.
//!
//! [`collection`] gives each operation a role, [`shape`] finds items inside envelopes, [`store`]
//! keeps them, and [`render`] fits them to each response's schema. An operation without a role is
//! answered as a stateless mock would answer it.

mod collection;
mod id;
mod paging;
mod patch;
mod render;
mod respond;
mod shape;
mod store;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Response, StatusCode};

pub(super) use self::collection::Collections;
use self::collection::{Action, Collection, Role, fill, pattern_of};
use self::id::{is_natural_key, is_usable_id};
use self::render::{Renderer, union};
use self::shape::Shape;
pub(crate) use self::store::Store;
use self::store::{Item, Items, item_path};
use super::coerce::Coercer;
use super::prefer::Prefer;
use super::respond::status_of;
use super::{Api, Operation, RouteMatch};
use crate::builder::Options;
use crate::escape::excerpt;
use crate::json::{Json, Text};
use crate::problem::Problem;
use crate::schema::Id;

const MAX_BULK_ITEMS: usize = 1000;

/// One request for an operation that has a role.
struct Exchange<'a> {
    api: &'a Api,
    route: &'a RouteMatch<'a>,
    request: &'a Parts,
    operation: &'a Operation,
    collection: &'a Collection,
    /// The collection's path as the request has it, and the one that its items are stored under.
    addressed_path: Text,
    stored_path: Text,
    id_field: Option<Text>,
    renderer: Renderer<'a>,
}

impl Api {
    pub(super) fn respond_from_store(
        &self,
        store: &Store,
        route: &RouteMatch<'_>,
        request: &Parts,
        body: &[u8],
        options: Options,
    ) -> Result<Response<Bytes>, Problem> {
        let operation = &self.operations[route.operation];
        let prefer = Prefer::of(&request.headers);
        let selection = operation.select(request, &prefer, options)?;
        // A client that asks for an error or an example is rehearsing, and changes nothing.
        if prefer.example.is_some() || selection.status >= StatusCode::BAD_REQUEST {
            return self.respond(route, request, options);
        }
        let refuse = |problem| Ok(self.described_error(route, request, problem));
        let parameters = route.parameters();
        let path = fill(&pattern_of(&operation.path), &parameters);
        let deleted = store.lock().deleted_ancestor(&path);
        if let Some(ancestor) = deleted {
            return refuse(Problem::new(
                StatusCode::NOT_FOUND,
                format!("{} was deleted", excerpt(ancestor)),
            ));
        }
        let Some(Role { action, pattern, collection }) = self.role(route.operation) else {
            return self.respond(route, request, options);
        };
        let (parents, own) =
            parameters.split_at(pattern.matches("{}").count().min(parameters.len()));
        let mut exchange = Exchange {
            api: self,
            route,
            request,
            operation,
            collection,
            addressed_path: fill(pattern, parents).into(),
            stored_path: fill(&collection.pattern, parents).into(),
            id_field: collection.item.id_field(&self.schemas, collection),
            renderer: Renderer::new(&self.schemas, collection, parents),
        };
        let sent = exchange.sent(body);
        let response = match (*action, exchange.requested_id(own, &sent)) {
            (Action::List, _) => exchange.list(store, selection),
            (Action::Create, _) => {
                let items = exchange.create_all(store, &sent);
                items.and_then(|items| exchange.show(&items, selection, true)).map(Some)
            }
            (action, Some(id)) => {
                let outcome = exchange.on_item(&mut store.lock(), action, &id, &sent);
                outcome.and_then(|(item, is_new)| {
                    let code = prefer.code.or_else(|| operation.success_code(is_new));
                    let selection =
                        operation.select(request, &Prefer { code, ..prefer }, options)?;
                    exchange.show(&[item], selection, is_new).map(Some)
                })
            }
            (_, None) => Ok(None),
        };
        match response {
            Ok(Some(response)) => Ok(response),
            Ok(None) => self.respond(route, request, options),
            Err(problem) => refuse(problem),
        }
    }
}

impl Operation {
    /// 201 for an item that is new, and another success for one that is not, if it has those.
    fn success_code(&self, is_new: bool) -> Option<&str> {
        let mut codes = self.responses.iter().map(|response| &*response.code);
        codes.find(|code| {
            status_of(code).is_some_and(|status| {
                status.is_success() && (status == StatusCode::CREATED) == is_new
            })
        })
    }
}

impl Exchange<'_> {
    /// The item or the list in the request's body, without its envelope and its `readOnly` fields.
    fn sent(&self, body: &[u8]) -> Json {
        let schemas = &self.api.schemas;
        let mut coercer = Coercer::new(schemas, body.len());
        let expected = self.operation.body.as_ref();
        let checked = expected.and_then(|expected| {
            self.api.check_body(expected, self.request, body, &mut coercer).ok()
        });
        let value = checked.map(|checked| checked.value).filter(|value| !value.is_null());
        let value = value.or_else(|| Json::parse(body).ok()).unwrap_or_default();
        let schema =
            expected.and_then(|expected| expected.content.first()?.schema).unwrap_or(Id::ANYTHING);
        let unwrapped = Shape { schema, sample: value }.unwrap_request(schemas, self.collection);
        let item = unwrapped.entry(schemas);
        let writable = |value: &Json| value.retaining(|name| !item.is_read_only(schemas, name));
        match &unwrapped.sample {
            Json::Array(items) => items.iter().map(writable).collect(),
            value => writable(value),
        }
    }

    /// Creates the item that was sent, or each of a list.
    fn create_all(&mut self, store: &Store, sent: &Json) -> Result<Vec<Item>, Problem> {
        if sent.items().len() > MAX_BULK_ITEMS {
            let detail = format!("the list has more items than the limit of {MAX_BULK_ITEMS}");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        let mut items = store.lock();
        sent.as_list().iter().map(|sent| self.create(&mut items, None, sent)).collect()
    }

    /// Returns the item to show, and whether it is new.
    fn on_item(
        &mut self,
        items: &mut Items,
        action: Action,
        id: &str,
        sent: &Json,
    ) -> Result<(Item, bool), Problem> {
        // A list is a JSON Patch, or else the one item in an API that wraps everything in lists.
        let is_json_patch = sent.items().iter().all(|operation| operation.child("op").is_some());
        let sent = sent.items().first().filter(|_| !is_json_patch).unwrap_or(sent);
        let Some(mut item) = self.find(items, id).cloned() else {
            let may_create =
                !self.collection.has_create || self.operation.success_code(true).is_some();
            if may_create
                && matches!(action, Action::Replace | Action::Update)
                && self.request.method != Method::PATCH
            {
                return Ok((self.create(items, Some(id), sent)?, true));
            }
            let path = excerpt(&item_path(&self.stored_path, id));
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("{path} was not created, or was deleted"),
            ));
        };
        let fields = item.fields.clone().unwrap_or_default();
        item.fields = Some(match (action, sent) {
            (Action::Replace | Action::ReplaceByBody, _) => union(&item.generated, sent),
            (Action::Update, Json::Array(operations)) => patch::apply(&fields, operations)
                .map_err(|cause| Problem::new(StatusCode::CONFLICT, cause))?,
            (Action::Update, _) => patch::merge(&fields, sent),
            (Action::Delete, _) => {
                items.delete(&item);
                return Ok((item, false));
            }
            (Action::Read | Action::Create | Action::List, _) => return Ok((item, false)),
        });
        // An item whose path has its name moves when a patch renames it. In a `PUT` the path wins.
        let new_key = self
            .id_field
            .as_ref()
            .filter(|field| action == Action::Update && is_natural_key(field))
            .map(|field| sent.get(field));
        if let Some(key) =
            new_key.filter(|key| is_usable_id(key) && key.to_text() != item.id.to_text())
        {
            self.require_free(items, key)?;
            items.rename(&mut item, key.clone());
        }
        items.put(item.clone());
        Ok((item, false))
    }

    fn create(
        &mut self,
        items: &mut Items,
        id_in_path: Option<&str>,
        sent: &Json,
    ) -> Result<Item, Problem> {
        let serial = items.next_serial();
        let field = self
            .id_field
            .clone()
            .or_else(|| Some(self.collection.id_parameter.as_ref()?.0.clone()));
        let chosen =
            field.as_ref().map(|field| (field, sent.get(field))).filter(|(_, id)| is_usable_id(id));
        let id = match (id_in_path, chosen) {
            (Some(id), _) => self.typed_id(id),
            (None, Some((field, id))) => match self.require_free(items, id) {
                Ok(()) => id.clone(),
                Err(conflict) if is_natural_key(field) => return Err(conflict),
                // Many schemas require an `id` that the real server ignores.
                Err(_) => self.new_id(items, serial),
            },
            (None, None) => self.new_id(items, serial),
        };
        let rendered = self.renderer.item(&self.collection.item, sent, &id, serial);
        let generated = rendered.retaining(|name| sent.child(name).is_none());
        let fields = union(&generated, sent);
        let item = Item {
            id,
            collection: self.stored_path.clone(),
            posted_to: self.addressed_path.clone(),
            serial,
            generated,
            fields: Some(fields),
        };
        items.put(item.clone());
        Ok(item)
    }
}
