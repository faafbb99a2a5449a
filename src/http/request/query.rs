//! Reading a query string. A misspelt filter is refused, since ignoring it gives a wrong list.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use actix_web::HttpRequest;
use chrono::{DateTime, NaiveDate, NaiveTime};

use crate::domain::json::shorten;
use crate::domain::search::Query;
use crate::domain::time::Timestamp;
use crate::engine::Window;
use crate::http::ApiError;
use crate::http::fields::{Fields, Shape, choices, fields, unknown};
use crate::http::openapi::{Unnamed, kind, optional};

pub(in crate::http) const LARGEST_PAGE: u64 = 1000;

/// The `q` of a list.
pub(in crate::http) const WORDS: Unnamed = optional(|| {
    kind::described(kind::text(), "Whole words and ids, in any letter case. A match has them all.")
});

fields! {
    pub(in crate::http) const PAGING: PagingParams = {
        page: optional(kind::positive),
        limit: optional(kind::positive),
    };
}

/// One parameter. An empty one is absent.
pub(in crate::http) struct Param {
    pub name: &'static str,
    pub value: Option<String>,
}

pub(in crate::http) fn params<F: Fields>(
    request: &HttpRequest,
    _: &Shape<F>,
) -> Result<F::Of<Param>, ApiError> {
    F::bind(Param::absent, |params| fill(request, params, &mut []))
}

/// The parameters of the shape, beside those of `PAGING`.
pub(in crate::http) fn paged_params<F: Fields>(
    request: &HttpRequest,
    _: &Shape<F>,
    default_limit: u64,
) -> Result<(F::Of<Param>, Paging), ApiError> {
    let mut paging = PagingParams::bind(Param::absent, |_| Ok(()))?;
    let given = F::bind(Param::absent, |own| {
        fill(request, own, &mut [&mut paging.page, &mut paging.limit])
    })?;
    Ok((given, Paging::read(&paging.page, &paging.limit, default_limit)?))
}

/// Refuses any parameter, for a list that has no filters or pages.
pub(in crate::http) fn no_params(request: &HttpRequest) -> Result<(), ApiError> {
    fill(request, &mut [], &mut [])
}

fn fill(request: &HttpRequest, own: &mut [Param], more: &mut [&mut Param]) -> Result<(), ApiError> {
    let mut params = Vec::from_iter(own.iter_mut().chain(more.iter_mut().map(|more| &mut **more)));
    for (name, value) in form_urlencoded::parse(request.query_string().as_bytes()) {
        let Some(param) = params.iter_mut().find(|param| param.name == name) else {
            let known = params.iter().map(|param| param.name);
            return Err(ApiError::invalid(unknown("parameter", "", &name, known)));
        };
        if param.value.is_some() {
            return Err(ApiError::invalid(format!("`{name}` is given twice; keep one")));
        }
        param.value = Some(value).filter(|value| !value.is_empty()).map(Cow::into_owned);
    }
    Ok(())
}

impl Param {
    fn absent(name: &'static str) -> Self {
        Self { name, value: None }
    }

    pub fn expect<T>(
        &self,
        expected: impl Display,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let Some(text) = &self.value else { return Ok(None) };
        let (name, shown) = (self.name, shorten(text, 40));
        let wrong = || ApiError::invalid(format!("`{name}` must be {expected}, not `{shown}`"));
        read(text).map(Some).ok_or_else(wrong)
    }

    pub fn whole(&self) -> Result<Option<u64>, ApiError> {
        self.expect("a whole number", |text| text.parse().ok())
    }

    pub fn positive(&self) -> Result<Option<u64>, ApiError> {
        self.expect("a whole number from 1 up", |text| text.parse().ok().filter(|n| *n > 0))
    }

    pub fn one_of<T: Copy>(
        &self,
        all: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<Option<T>, ApiError> {
        self.expect(choices(all, name), |text| {
            all.iter().copied().find(|choice| name(*choice).eq_ignore_ascii_case(text))
        })
    }

    pub fn words(&self) -> Result<Option<Query>, ApiError> {
        Ok(Query::parse(self.value.as_deref().unwrap_or_default())?)
    }

    /// How long a long poll may last.
    pub fn wait(&self) -> Result<Duration, ApiError> {
        let read = |text: &str| text.parse().ok().filter(|seconds| *seconds >= 0.0);
        Ok(self.expect("a number of seconds", read)?.map(bounded_wait).unwrap_or_default())
    }

    pub fn time(&self) -> Result<Option<Timestamp>, ApiError> {
        self.expect(A_TIME, read_time)
    }
}

pub(in crate::http) const A_TIME: &str = "a time such as 2026-09-10T14:00:00Z, or a UTC date";

pub(in crate::http) fn read_time(text: &str) -> Option<Timestamp> {
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().into());
    // The `+` of an offset becomes a space unless the client escapes it.
    let time = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")));
    time.ok().map(Timestamp::from).or_else(date)
}

#[derive(Clone, Copy)]
pub(in crate::http) struct Paging {
    pub page: u64,
    pub limit: u64,
}

impl Paging {
    pub fn read(page: &Param, limit: &Param, default_limit: u64) -> Result<Self, ApiError> {
        let limit = limit.positive()?.unwrap_or(default_limit).min(LARGEST_PAGE);
        Ok(Self { page: page.positive()?.unwrap_or(1), limit })
    }

    /// For a list that has no filters.
    pub fn of(request: &HttpRequest, default_limit: u64) -> Result<Self, ApiError> {
        let PagingParams { page, limit } = params(request, &PAGING)?;
        Self::read(&page, &limit, default_limit)
    }

    pub fn window(self) -> Window {
        Window { skip: (self.page - 1).saturating_mul(self.limit), take: self.limit }
    }
}

/// `seconds` is not negative.
pub(in crate::http) fn bounded_wait(seconds: f64) -> Duration {
    const LONGEST_SECONDS: f64 = 60.0;
    Duration::from_secs_f64(seconds.min(LONGEST_SECONDS))
}
