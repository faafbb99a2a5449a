//! Requests whose answers hold no new tool call: embeddings, token counts and compactions.

use super::answer::{Draft, Message};
use super::edit::{array, edit, set};
use super::fields::{field, get, list, text};
use super::{Api, Failure, Kind, Request, gemini};
use crate::domain::json::{JsonStr, Node, string_lossy};

pub(super) fn read_embedding(body: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    if request.api != Api::Gemini {
        // Routers embed images too, which they fetch.
        let mut inputs = field(body, "input")?.into_iter().flat_map(super::fields::objects);
        if inputs.any(|input| input.json().is_object()) {
            request.sizes.add_unknown(None);
        }
        return request.read_router_options(body);
    }
    for one in std::iter::once(body).chain(list(body, "requests")?) {
        request.add_model(&text(one, "model")?)?;
        for content in list(one, "content")? {
            list(content, "parts")?.try_for_each(|part| gemini::read_media(part, request))?;
        }
    }
    Ok(())
}

pub(super) fn close(request: &Request, draft: &Draft, to: &mut Message) {
    let Some(body) = draft.whole.as_ref().map(|body| body.borrowed()) else { return };
    let Some(output) = get(body, "output").filter(|_| request.kind == Kind::Compact) else {
        return to.writer.raw(body.text());
    };
    // A compaction repeats some of its input, which may hold turns that the client never saw.
    let is_known = |item: &JsonStr<'_>| {
        get(*item, "call_id").is_none_or(|id| request.body.text().contains(id.text()))
    };
    let items = Vec::from_iter(output.elements().filter(is_known));
    // The next request is known by the summary, since it has none of our other answers.
    let names =
        items.iter().flat_map(|item| ["id", "encrypted_content"].map(|name| get(*item, name)));
    to.ids.extend(names.filter_map(|name| string_lossy(name?.text()).map(String::from)));
    to.writer.raw(&edit(body, &[set("output", array(items.iter().map(|item| item.text())))]));
}
