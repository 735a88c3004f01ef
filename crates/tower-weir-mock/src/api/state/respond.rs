//! The responses of a stateful mock: an item or a page, inside its envelope.

use bytes::Bytes;
use http::{Response, header};

use super::collection::pattern_of;
use super::paging::Page;
use super::shape::Shape;
use super::store::Item;
use super::{Exchange, Store};
use crate::api::Content;
use crate::api::cache::Key;
use crate::api::respond::Selection;
use crate::escape;
use crate::json::Json;
use crate::problem::Problem;

/// A page ends early at this size, by [`Json::size`].
const MAX_PAGE_BYTES: usize = 8 << 20;

impl Exchange<'_> {
    fn content(&self, selection: Selection) -> Option<&Content> {
        Some(&self.operation.responses[selection.response].content[selection.content?])
    }

    /// A generated body for the response, to put the item or the list in.
    fn envelope(&self, shape: &Shape, seed: u64) -> Json {
        match self.api.schemas.properties(shape.schema).next() {
            Some(_) => self.renderer.generate(shape.schema, "", seed, false),
            None => shape.sample.clone(),
        }
    }

    /// The item as a value of this shape, inside its envelope if the shape has one.
    fn wrapped(&mut self, item: &Item, shape: &Shape) -> Json {
        let (path, inner) = shape.find_item(&self.api.schemas, self.collection);
        let mut body = if path.is_empty() { Json::Null } else { self.envelope(shape, item.serial) };
        let fields = item.fields.as_ref().unwrap_or(&Json::Null);
        body.set(&path, self.renderer.item(&inner, fields, &item.id, item.serial));
        body
    }

    /// The response for an item, or for the several of a bulk creation.
    pub(super) fn show(
        &mut self,
        items: &[Item],
        selection: Selection,
        is_new: bool,
    ) -> Result<Response<Bytes>, Problem> {
        let body = self.content(selection).map(Shape::of).and_then(|shape| {
            let Some((path, entry)) = shape.find_item_list(&self.api.schemas, self.collection)
            else {
                return Some(self.wrapped(items.first()?, &shape));
            };
            let mut body = self.envelope(&shape, 0);
            body.set(&path, items.iter().map(|item| self.wrapped(item, &entry)).collect());
            Some(body)
        });
        let mut response = self.response(selection, body)?;
        if let [item] = items
            && is_new
            && self.collection.id_parameter.is_some()
        {
            response.headers_mut().insert(header::LOCATION, escape::header(&self.location(item)));
        }
        Ok(response)
    }

    /// The item's path, after the base path that the request used.
    fn location(&self, item: &Item) -> String {
        let path = self.request.uri.path().trim_end_matches('/');
        let segments = pattern_of(&self.operation.path).matches('/').count();
        let base = path.rsplitn(segments + 1, '/').last().unwrap_or_default();
        let extension = if self.operation.path.ends_with(".json") { ".json" } else { "" };
        format!("{base}{}{extension}", item.path())
    }

    /// `None` if the response has no list in it.
    pub(super) fn list(
        &mut self,
        store: &Store,
        selection: Selection,
    ) -> Result<Option<Response<Bytes>>, Problem> {
        let Some(shape) = self.content(selection).map(Shape::of) else { return Ok(None) };
        let Some((path, entry)) = shape.find_list(&self.api.schemas, self.collection) else {
            return Ok(None);
        };
        let items = store.lock().list(&self.addressed_path).cloned().collect();
        let mut page = Page::select(items, self.request, self.operation, &self.api.schemas);
        let mut bytes = 0;
        let entries = page.items().iter().map_while(|item| {
            let entry = (bytes < MAX_PAGE_BYTES).then(|| self.wrapped(item, &entry))?;
            bytes += entry.size();
            Some(entry)
        });
        let entries: Json = entries.collect();
        page.truncate(entries.items().len());
        let envelope = self.envelope(&shape, 0);
        let mut body = page.describe(&envelope, shape.schema, &mut self.renderer);
        body.set(&path, entries);
        let mut response = self.response(selection, Some(body))?;
        page.correct_headers(response.headers_mut());
        Ok(Some(response))
    }

    fn response(
        &self,
        selection: Selection,
        body: Option<Json>,
    ) -> Result<Response<Bytes>, Problem> {
        let Selection { status, response, content } = selection;
        let key =
            Key { operation: self.route.operation, response, content, example: None, seed: 0 };
        let mut response = self.api.build(key, self.route, false, body)?;
        *response.status_mut() = status;
        Ok(response)
    }
}
