//! Lists: filtered by name, sorted, cut into pages and narrowed to columns, as RabbitMQ does it.
//!
//! Only what is shown or sorted by is described, and a long list is sent as it is made.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{Answer, Request, reply};
use crate::admin::Admin;
use crate::admin::error::{Error, Result};
use crate::topology::Pattern;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 128;
/// How many things are described before other requests get their turn.
const CHUNK: usize = 512;
/// How long a regular expression may take over all names.
const MAX_FILTER_TIME: Duration = Duration::from_secs(2);

pub trait Listed: Send + Sync + Sized + 'static {
    fn name(&self) -> Cow<'_, str>;

    /// One object for each. It may have more than the columns ask for.
    fn describe(admin: &Admin, things: &[Self], columns: &Columns) -> impl Future<Output = Result<Vec<Json>>> + Send;
}

impl Listed for Json {
    fn name(&self) -> Cow<'_, str> {
        self["name"].as_str().unwrap_or_default().into()
    }

    async fn describe(_: &Admin, things: &[Self], _: &Columns) -> Result<Vec<Json>> {
        Ok(things.to_vec())
    }
}

/// Paths into an object, such as `message_stats.publish`. With none, all of it is wanted.
pub struct Columns(Vec<Vec<String>>);

/// Builds an object of the wanted fields alone.
pub struct Fields<'c>(&'c Columns, Map<String, Json>);

impl Columns {
    pub const ALL: Self = Self(Vec::new());

    fn parse(text: &str) -> Self {
        let paths = text.split(',').filter(|path| !path.is_empty()).take(MAX_COLUMNS);
        Self(paths.map(|path| path.split('.').map(String::from).collect()).collect())
    }

    #[inline]
    pub fn wants(&self, field: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|path| path[0] == field)
    }

    pub fn wants_only(&self, fields: &[&str]) -> bool {
        !self.0.is_empty() && self.0.iter().all(|path| fields.contains(&&*path[0]))
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields(self, Map::new())
    }

    pub fn narrow(&self, mut whole: Json) -> Json {
        if self.0.is_empty() {
            return whole;
        }
        let mut narrow = json!({});
        for path in &self.0 {
            if let Some(value) = find(&mut whole, path) {
                // Every step but the last is an object in `whole`, and so an object or absent here.
                *path.iter().fold(&mut narrow, |object, step| &mut object[step]) = value.clone();
            }
        }
        narrow
    }
}

fn find<'j>(object: &'j mut Json, path: &[String]) -> Option<&'j mut Json> {
    path.iter().try_fold(object, |object, step| object.get_mut(step))
}

impl Fields<'_> {
    #[inline]
    pub fn put<V: Serialize>(&mut self, name: &str, value: impl FnOnce() -> V) {
        if self.0.wants(name) {
            self.1.insert(name.into(), json!(value()));
        }
    }

    pub fn finish(self) -> Json {
        self.1.into()
    }
}

impl Request {
    pub fn columns(&self) -> Result<Columns> {
        Ok(Columns::parse(&self.query::<String>("columns")?.unwrap_or_default()))
    }

    pub async fn describe(&self, thing: impl Listed) -> Result<Json> {
        Ok(Listed::describe(&self.admin, &[thing], &self.columns()?).await?.remove(0))
    }

    pub fn show(&self, object: Json) -> Answer {
        reply(self.columns()?.narrow(object))
    }

    /// `things` are in their default order.
    pub async fn list<T: Listed>(&self, mut things: Vec<T>) -> Answer {
        let (total_count, page) = (things.len(), self.page()?);
        // As in RabbitMQ, only pages are filtered.
        if let Some(name) = self.query::<String>("name")?.filter(|_| page.is_some()) {
            filter(&mut things, &name, self.flag("use_regex")?)?;
        }
        if let Some(column) = self.query::<String>("sort")? {
            things = sorted(&self.admin, things, &Columns::parse(&column)).await?;
        }
        if self.flag("sort_reverse")? {
            things.reverse();
        }
        let columns = self.columns()?;
        let Some((page, page_size)) = page else { return stream(self.admin.clone(), things, columns).await };

        let (filtered_count, start) = (things.len(), (page - 1).saturating_mul(page_size));
        let Some(rest) = things.get(start..) else {
            let reason = format_args!("Page out of range, page: {page} page size: {page_size}, len: {filtered_count}");
            return Err(Error::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        };
        let items = T::describe(&self.admin, &rest[..page_size.min(rest.len())], &columns).await?;
        let mut answer = json!({
            "total_count": total_count,
            "filtered_count": filtered_count,
            "item_count": items.len(),
            "page": page,
            "page_size": page_size,
            "page_count": filtered_count.div_ceil(page_size),
        });
        answer["items"] = items.into_iter().map(|item| columns.narrow(item)).collect();
        reply(answer)
    }

    fn page(&self) -> Result<Option<(usize, usize)>> {
        match (self.query("page")?, self.query("page_size")?.unwrap_or(DEFAULT_PAGE_SIZE)) {
            (None, _) => Ok(None),
            (Some(page @ 1..), size @ 1..=MAX_PAGE_SIZE) => Ok(Some((page, size))),
            _ => {
                let reason = format_args!("pages count from 1, and hold 1 to {MAX_PAGE_SIZE} items");
                Err(Error::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason))
            }
        }
    }
}

fn filter<T: Listed>(things: &mut Vec<T>, text: &str, is_regex: bool) -> Result<()> {
    let pattern = Pattern::new(&format!("(?i){}", if is_regex { text.into() } else { fancy_regex::escape(text) }))?;
    let deadline = Instant::now() + MAX_FILTER_TIME;
    things.retain(|thing| Instant::now() < deadline && pattern.matches(&thing.name()));
    (Instant::now() < deadline).then_some(()).ok_or_else(|| Error::bad_request("the name filter takes too long"))
}

async fn sorted<T: Listed>(admin: &Admin, things: Vec<T>, by: &Columns) -> Result<Vec<T>> {
    let Some(path) = by.0.first() else { return Ok(things) };
    let mut keys = Vec::with_capacity(things.len());
    for chunk in things.chunks(CHUNK) {
        let rows = T::describe(admin, chunk, by).await?;
        keys.extend(rows.into_iter().map(|mut row| find(&mut row, path).map(Json::take).unwrap_or_default()));
    }
    let mut keyed: Vec<_> = keys.into_iter().zip(things).collect();
    keyed.sort_by(|(a, _), (b, _)| compare(a, b));
    Ok(keyed.into_iter().map(|(_, thing)| thing).collect())
}

/// A total order, in which what is absent counts as zero.
fn compare(a: &Json, b: &Json) -> Ordering {
    let number = |json: &Json| json.as_f64().or(json.as_bool().map(f64::from)).unwrap_or(0.0);
    a.as_str().cmp(&b.as_str()).then_with(|| number(a).total_cmp(&number(b)))
}

async fn stream<T: Listed>(admin: Arc<Admin>, things: Vec<T>, columns: Columns) -> Answer {
    let mut text = Text { admin, things, columns, sent: None };
    let body = if text.things.len() <= CHUNK {
        Body::from(text.next().await?.unwrap_or_default())
    } else {
        Body::from_stream(futures_util::stream::try_unfold(text, |mut text| async {
            tokio::task::yield_now().await;
            Ok::<_, Error>(text.next().await?.map(|chunk| (chunk, text)))
        }))
    };
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// A JSON list in the making.
struct Text<T> {
    admin: Arc<Admin>,
    things: Vec<T>,
    columns: Columns,
    sent: Option<usize>,
}

impl<T: Listed> Text<T> {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if self.sent == Some(self.things.len()) {
            return Ok(None);
        }
        let start = self.sent.unwrap_or(0);
        let end = *self.sent.insert(self.things.len().min(start + CHUNK));
        let rows = T::describe(&self.admin, &self.things[start..end], &self.columns).await?;
        let mut chunk = Json::from_iter(rows.into_iter().map(|row| self.columns.narrow(row))).to_string().into_bytes();
        // The brackets of all chunks but the outer two give way to commas.
        if start > 0 {
            chunk[0] = b',';
        }
        if end < self.things.len() {
            chunk.pop();
        }
        Ok(Some(chunk))
    }
}
