//! The prices that a project's admins have set, as they are stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MAX_NAME_BYTES, Price};
use crate::domain::Error;
use crate::domain::json::{Json, shorten};
use crate::domain::time::Timestamp;

const MAX_MODELS: usize = 1_000;
const MAX_BYTES: usize = 256 << 10;

/// Each model's price as it was written, by its name in lower case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PriceList(pub BTreeMap<String, Json>);

/// A file of `genai-prices` data that an admin has loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub text: Arc<str>,
    pub models: u64,
    pub loaded_at: Timestamp,
}

impl PriceList {
    /// A model with no price is taken off the list.
    pub fn edited(&self, edits: Vec<(String, Option<Json>)>) -> Result<Self, Error> {
        let (mut list, mut named) = (self.0.clone(), std::collections::BTreeSet::new());
        for (given, price) in edits {
            let model = given.trim().to_lowercase();
            let refuse = |problem: &str| {
                Error::Invalid(format!("the price of `{}`: {problem}", shorten(&given, 80)))
            };
            if model.is_empty() || model.len() > MAX_NAME_BYTES {
                return Err(refuse(&format!("a model's name has 1 to {MAX_NAME_BYTES} bytes")));
            }
            if !named.insert(model.clone()) {
                return Err(refuse("it is given twice, and names are the same in any case"));
            }
            match price {
                Some(price) => {
                    parse(&price).map_err(|problem| refuse(&problem))?;
                    list.insert(model, price);
                }
                None => drop(list.remove(&model)),
            }
        }
        let bytes: usize = list.iter().map(|(model, price)| model.len() + price.text().len()).sum();
        if list.len() > MAX_MODELS || bytes > MAX_BYTES {
            let limit = format!("{MAX_MODELS} prices, of {MAX_BYTES} bytes in all");
            return Err(Error::Invalid(format!("a project may have at most {limit}")));
        }
        Ok(Self(list))
    }

    /// Each was checked when it was set.
    pub fn prices(&self) -> impl Iterator<Item = (String, Price)> {
        self.0.iter().filter_map(|(model, price)| Some((model.clone(), parse(price).ok()?)))
    }
}

fn parse(price: &Json) -> Result<Price, String> {
    if !price.borrowed().is_object() {
        return Err(r#"it must be an object, such as {"input": 2, "output": 8}"#.into());
    }
    serde_json::from_str(price.text()).map_err(|error| {
        // A place within one price would not be the place in the user's file.
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
    })
}
