//! `checkrein prices`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use reqwest::Method;

use super::Context;
use crate::cli::client::{Object, Raw};
use crate::cli::terminal::{self, Table};
use crate::cli::{CommandResult, Failure, about, files};
use crate::domain::json::Json;
use crate::domain::money::Money;

#[derive(Subcommand)]
pub enum Command {
    /// List the project's own prices
    #[command(alias = "ls")]
    List,
    /// Show what a model is charged, in dollars per million tokens
    Show {
        model: String,
        /// A name, or the API's base URL
        #[arg(long)]
        provider: Option<String>,
        #[arg(long)]
        service_tier: Option<String>,
    },
    /// Add or replace a model's price, in dollars per million tokens
    Set {
        model: String,
        #[arg(long, value_parser = dollars)]
        input: Money,
        #[arg(long, value_parser = dollars)]
        output: Money,
        #[arg(long, value_parser = dollars)]
        cached_input: Option<Money>,
        #[arg(long, value_parser = dollars)]
        cache_write: Option<Money>,
    },
    /// Add or replace the prices in a YAML, JSON or TOML file
    Apply { file: PathBuf },
    /// Remove the project's own price for a model
    #[command(alias = "rm")]
    Remove { model: String },
    /// Load a newer data.json of genai-prices
    Load { file: PathBuf },
    /// Go back to the data that is built in
    Unload,
    /// Price the steps that had no price, after an upgrade or a change to config.toml
    Reprice,
}

fn dollars(text: &str) -> Result<Money, &'static str> {
    Money::parse(text).ok_or("it must be 0 or more dollars, such as 2.5")
}

pub async fn run(context: &Context, command: Command) -> CommandResult {
    let api = &context.api;
    let edit = |models: &dyn std::fmt::Display| {
        api.request(Method::PATCH, &["prices"]).body(Object::new().json("models", models))
    };
    let change = match command {
        Command::List => return context.show(&api.get(&["prices"]).send().await?, list),
        Command::Show { model, provider, service_tier } => {
            let asked = api.get(&["prices", "rates"]).query("model", &model);
            let asked = asked.filter("provider", provider).filter("service_tier", service_tier);
            return context.show(&asked.send().await?, |answer| show(&model, answer));
        }
        Command::Set { model, input, output, cached_input, cache_write } => {
            let price = Object::new().json("input", input).json_if("cached_input", cached_input);
            let price = price.json_if("cache_write", cache_write).json("output", output);
            edit(&Object::new().json(&model, price))
        }
        Command::Apply { file } => edit(&read(&file)?),
        Command::Remove { model } => {
            let own = api.get(&["prices"]).send().await?;
            if Raw::of(&own).get("models").get(&model.trim().to_lowercase()).present().is_none() {
                return Err(format!("the project has no price of its own for `{model}`").into());
            }
            edit(&Object::new().json(&model, "null"))
        }
        Command::Load { file } => {
            api.request(Method::PUT, &["prices", "data"]).body(files::text(&file)?)
        }
        Command::Unload => api.request(Method::DELETE, &["prices", "data"]),
        Command::Reprice => edit(&Object::new()),
    };
    context.show(&change.send().await?, |answer| {
        let steps = terminal::counted(answer.get("steps_priced").count().unwrap_or(0), "step");
        terminal::line(format_args!("priced {steps} that had no price"))
    })
}

/// The prices by model. They may stand alone, under `models` as the API has them, or under
/// `prices` as config.toml does.
fn read(path: &Path) -> Result<Object, Failure> {
    let documents = if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) {
        let text = files::text(path)?;
        let table: BTreeMap<String, toml::Value> =
            toml::from_str(&text).map_err(files::misread(path, &text))?;
        if table.is_empty() {
            return Err(about(path)("it is empty"));
        }
        vec![Json::from(serde_json::to_value(table)?)]
    } else {
        files::documents(path)?
    };
    let mut models = Object::new();
    for document in documents.iter().map(Raw::of) {
        let inner = document.pick(["models", "prices"]).into_iter().find_map(Raw::present);
        let prices = inner.unwrap_or(document);
        if !prices.is_object() {
            return Err(about(path)(
                "it must hold prices by model, such as `house-7b: {input: 2, output: 8}`",
            ));
        }
        for (model, price) in prices.members() {
            // An entry that was left empty by mistake must not remove a price.
            let price =
                price.present().ok_or_else(|| about(path)(format!("`{model}` has no price")))?;
            models = models.json(&model, price.source());
        }
    }
    Ok(models)
}

fn list(answer: Raw) -> CommandResult {
    let mut table = Table::new(["MODEL", "PRICE"]).whole(true);
    for (model, price) in answer.get("models").members() {
        table.row([model.into(), price.compact()]);
    }
    if let Some(data) = answer.get("data").present() {
        let (models, at) = (data.get("models").text(), terminal::time(data.get("loaded_at")));
        terminal::note(format_args!("Data for {models} models was loaded at {at}."));
    }
    table.print()
}

fn show(model: &str, answer: Raw) -> CommandResult {
    if !answer.get("priced").is_true() {
        return Err(format!("`{model}` has no price; add one with `checkrein prices set`").into());
    }
    let mut table = Table::new(["PROMPT OVER", "INPUT", "CACHED INPUT", "CACHE WRITE", "OUTPUT"]);
    for rates in answer.get("rates").items() {
        let names = ["above", "input", "cached_input", "cache_write", "output"];
        table.row(rates.pick(names).map(Raw::text));
    }
    table.print()
}
