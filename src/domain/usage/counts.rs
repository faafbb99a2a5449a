//! Reading one usage object: the names that counts go by, and how they overlap.

use std::ops::{Index, IndexMut};

use super::{Bill, Part, Pass, PerPart, Service};
use crate::domain::json::{JsonStr, Number, string_lossy};
use crate::domain::money::Money;

const MAX_PASSES: usize = 256;
pub(super) const MAX_DEPTH: u8 = 6;

/// A member's name without case or separators, so that `inputTokens` is `input_tokens`.
pub(super) struct Key([u8; 40], usize);

impl Key {
    pub fn of(name: &str) -> Self {
        let mut key = Self([0; 40], 0);
        let letters = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
        for (slot, letter) in key.0.iter_mut().zip(letters) {
            (*slot, key.1) = (letter.to_ascii_lowercase(), key.1 + 1);
        }
        key
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    /// All input.
    Prompt,
    /// Anthropic and Bedrock leave out of this what they count in `ReadApart` and `WrittenApart`.
    Input,
    ReadApart,
    WrittenApart,
    /// Gemini counts this beside the prompt.
    ToolPrompt,
    Read,
    ReadAudio,
    ReadImage,
    Written,
    Written5m,
    Written1h,
    Written12h,
    InputAudio,
    InputImage,
    InputVideo,
    Output,
    /// Gemini counts these beside the output.
    Thoughts,
    Reasoning,
    Citations,
    OutputAudio,
    OutputImage,
    OutputVideo,
    Total,
    Seconds,
    AdvisorInput,
    AdvisorOutput,
    /// Numbers under names that say nothing of tokens.
    Unread,
    /// Tokens under names that are not known.
    Other,
}

/// The object within a usage that a member is in, which decides what its name means.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Top,
    Input,
    Read,
    Written,
    Output,
    /// Pydantic AI's `details`, most of which repeat the counts beside it.
    Details,
}

enum Meaning {
    Count(Field),
    /// A count, or an object of counts with this one as its `total`.
    Either(Field, Section),
    Group(Section),
}

fn meaning(section: Section, key: &[u8]) -> Option<Meaning> {
    use {Field as F, Meaning::*, Section as S};
    Some(match (section, key) {
        (S::Top, b"prompttokens" | b"prompttokencount" | b"promptevalcount") => Count(F::Prompt),
        (S::Top, b"totalinputtokens" | b"requesttokens" | b"tokensevaluated") => Count(F::Prompt),
        (S::Top, b"inputtokens") => Either(F::Input, S::Input),
        (S::Top, b"inputtokencount" | b"inputtexttokencount") => Count(F::Input),
        (S::Top, b"cachereadinputtokens" | b"cachereadinputtokencount") => Count(F::ReadApart),
        (S::Top, b"cachecreationinputtokens") => Count(F::WrittenApart),
        (S::Top, b"cachewriteinputtokens" | b"cachewriteinputtokencount") => Count(F::WrittenApart),
        (S::Top, b"tooluseprompttokencount" | b"totaltoolusetokens") => Count(F::ToolPrompt),
        (S::Top, b"outputtokens") => Either(F::Output, S::Output),
        (S::Top, b"completiontokens" | b"evalcount" | b"outputtokencount") => Count(F::Output),
        (S::Top, b"candidatestokencount" | b"responsetokencount") => Count(F::Output),
        (S::Top, b"totaloutputtokens" | b"responsetokens" | b"tokenspredicted") => Count(F::Output),
        (S::Top, b"generationtokencount" | b"generatedtokens") => Count(F::Output),
        (S::Top, b"thoughtstokencount" | b"totalthoughttokens") => Count(F::Thoughts),
        (S::Top, b"totaltokens" | b"totaltokencount") => Count(F::Total),
        (S::Top, b"citationtokens") => Count(F::Citations),
        (S::Top, b"seconds" | b"audioseconds" | b"billableaudioseconds") => Count(F::Seconds),
        (S::Top, b"inputaudiotokens") => Count(F::InputAudio),
        (S::Top, b"inputimagetokens") => Count(F::InputImage),
        (S::Top, b"inputvideotokens") => Count(F::InputVideo),
        (S::Top, b"outputaudiotokens") => Count(F::OutputAudio),
        (S::Top, b"outputimagetokens") => Count(F::OutputImage),
        (S::Top, b"outputvideotokens") => Count(F::OutputVideo),
        (S::Top, b"cacheaudioreadtokens") => Count(F::ReadAudio),
        (S::Top, b"cacheimagereadtokens") => Count(F::ReadImage),
        (S::Top, b"cachewrite5mtokens") => Count(F::Written5m),
        (S::Top, b"cachewrite1htokens") => Count(F::Written1h),
        (S::Top, b"cachedcontenttokencount" | b"totalcachedtokens") => Count(F::Read),
        (S::Top, b"cachedinputtokens" | b"cachedprompttokens") => Count(F::Read),
        (S::Top, b"promptcachehittokens" | b"numcachedtokens") => Count(F::Read),
        (S::Top, b"prompttokensdetails" | b"inputtokensdetails") => Group(S::Input),
        (S::Top, b"inputtokendetails" | b"inputtokensbymodality") => Group(S::Input),
        (S::Top, b"completiontokensdetails" | b"outputtokensdetails") => Group(S::Output),
        (S::Top, b"outputtokendetails" | b"outputtokensbymodality") => Group(S::Output),
        (S::Top, b"candidatestokensdetails" | b"responsetokensdetails") => Group(S::Output),
        (S::Top, b"cachetokensdetails" | b"cachedtokensbymodality") => Group(S::Read),
        (S::Top, b"cachedetails") => Group(S::Written),
        (S::Top, b"details") => Group(S::Details),

        (S::Top, b"cacheread") => Count(F::ReadApart),
        (S::Top, b"cachewrite") => Count(F::WrittenApart),
        (S::Top | S::Input, b"cachedtokens" | b"cachereadtokens" | b"cacheread") => Count(F::Read),
        (S::Top | S::Input, b"cachewritetokens" | b"cachewrite") => Count(F::Written),
        (S::Top | S::Input, b"cachecreationtokens") => Count(F::Written),
        (S::Top | S::Input, b"cachecreation") => Either(F::Written, S::Written),
        (S::Input, b"total") => Count(F::Prompt),
        (S::Input, b"cachereadinputtokens") => Count(F::Read),
        (S::Input, b"cachecreationinputtokens") => Count(F::Written),
        (S::Input, b"cachedtokensdetails") => Group(S::Read),
        (S::Input, b"cachewritetokensdetails" | b"cachecreationtokendetails") => Group(S::Written),
        (S::Input, b"audio" | b"audiotokens") => Count(F::InputAudio),
        (S::Input, b"image" | b"imagetokens" | b"document") => Count(F::InputImage),
        (S::Input, b"video" | b"videotokens") => Count(F::InputVideo),
        (S::Read, b"audio" | b"audiotokens") => Count(F::ReadAudio),
        (S::Read, b"image" | b"imagetokens" | b"document") => Count(F::ReadImage),
        (S::Input | S::Written, b"ephemeral5minputtokens" | b"5m") => Count(F::Written5m),
        (S::Input | S::Written | S::Details, b"ephemeral1hinputtokens" | b"1h") => {
            Count(F::Written1h)
        }
        (S::Written, b"ttl12htokens") => Count(F::Written12h),

        (S::Top | S::Output, b"reasoningtokens" | b"thinkingtokens") => Count(F::Reasoning),
        (S::Top | S::Output, b"reasoning" | b"outputreasoningtokens") => Count(F::Reasoning),
        (S::Output, b"total") => Count(F::Output),
        (S::Output, b"audio" | b"audiotokens") => Count(F::OutputAudio),
        (S::Output, b"image" | b"imagetokens") => Count(F::OutputImage),
        (S::Output, b"video" | b"videotokens") => Count(F::OutputVideo),
        (S::Details, b"advisoroutputtokens") => Count(F::AdvisorOutput),
        (S::Details, [b'a', b'd', b'v', b'i', b's', b'o', b'r', ..])
            if key.ends_with(b"tokens") =>
        {
            Count(F::AdvisorInput)
        }
        _ => return None,
    })
}

/// Plain words, as pi-ai and Langfuse use. A response has them too, so they count only in pairs.
fn plain_count(key: &[u8]) -> Option<Field> {
    match key {
        b"input" | b"prompt" => Some(Field::Input),
        b"output" | b"completion" => Some(Field::Output),
        b"total" => Some(Field::Total),
        _ => None,
    }
}

fn is_whole_number(value: JsonStr) -> bool {
    value.text().bytes().all(|byte| byte.is_ascii_digit())
}

fn has_any(key: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| key.windows(word.len()).any(|window| window == word.as_bytes()))
}

fn is_setting(key: &[u8]) -> bool {
    has_any(key, &["max", "per", "budget", "limit"])
}

/// Whether a name that is not known counts tokens that no other name does, for all one can tell.
fn counts_other_tokens(key: &[u8]) -> bool {
    (key.ends_with(b"tokens") || key.ends_with(b"tokencount") || key.starts_with(b"tokens"))
        && !has_any(key, &["text", "miss", "tool"])
        && !is_setting(key)
}

/// Whether a number under this name could be an amount that was used, and not a time or an id.
fn may_be_used(key: &[u8]) -> bool {
    !is_setting(key)
        && !has_any(key, &["created", "time", "duration", "latency", "seed", "status", "code"])
        && !["at", "id", "ms"].iter().any(|end| key.ends_with(end.as_bytes()))
}

/// A number that is not negative, even one in quotes. One that is too large is the largest count.
pub(super) fn count(value: JsonStr) -> Option<u64> {
    if let Ok(plain) = value.text().parse() {
        return Some(plain);
    }
    let quoted = string_lossy(value.text());
    let number = Number::parse(quoted.as_deref().map_or(value.text(), str::trim))?;
    let whole = number.scaled(0).and_then(|whole| whole.try_into().ok());
    (!number.is_negative()).then(|| whole.unwrap_or(u64::MAX))
}

fn money(value: JsonStr) -> Option<Money> {
    Money::parse(string_lossy(value.text()).as_deref().unwrap_or(value.text()))
}

/// The largest number seen for each field, since streams repeat their running totals.
#[derive(Clone, Copy, Default)]
struct Counts {
    values: [u64; Field::Other as usize + 1],
    /// A bit for each field that had a number, and for each that was null.
    given: u32,
    null: u32,
}

impl Index<Field> for Counts {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        &self.values[field as usize]
    }
}

impl IndexMut<Field> for Counts {
    fn index_mut(&mut self, field: Field) -> &mut u64 {
        self.given |= 1 << field as u32;
        &mut self.values[field as usize]
    }
}

impl Counts {
    fn has(&self, field: Field) -> bool {
        self.given & (1 << field as u32) != 0
    }

    fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        (self.given, self.null) = (self.given | other.given, self.null | other.null);
        for (own, other) in self.values.iter_mut().zip(other.values) {
            *own = combine(*own, other);
        }
    }

    fn sum(&self, fields: &[Field]) -> u64 {
        fields.iter().fold(0, |sum, field| sum.saturating_add(self[*field]))
    }

    /// Whether it says how much there was of both input and output. An embedding has no output.
    fn is_whole(&self) -> bool {
        let lacks_output = !self.has(Field::Output) && self.null & (1 << Field::Output as u32) != 0;
        let has_input = self.has(Field::Prompt) || self.has(Field::Input);
        self[Field::Total] > 0 || self[Field::Seconds] > 0 || (has_input && !lacks_output)
    }

    /// Restates it so that `Prompt` and `Output` hold all their kinds, whatever the shape was.
    fn totalled(mut self) -> Self {
        use Field::*;
        let total = self[Total];
        let read = self[Read].max(self[ReadApart]);
        let by_lifetime = self.sum(&[Written5m, Written1h, Written12h]);
        let written = self[Written].max(self[WrittenApart]).max(by_lifetime);
        let cached = read.saturating_add(written);
        let mut output = self.sum(&[Output, Thoughts]);
        // A share that is larger than its whole was counted beside it. Perplexity's always are.
        if self[Reasoning] > output || self.has(Citations) {
            output = output.saturating_add(self.sum(&[Reasoning, Citations]));
        }
        let mut input =
            self.sum(&[Prompt, ToolPrompt]).max(self.sum(&[Input, ReadApart, WrittenApart]));
        if cached > input || input.saturating_add(cached).saturating_add(output) == total {
            input = input.saturating_add(cached);
        }
        input = input.max(self.sum(&[InputAudio, InputImage, InputVideo]));
        output = output.max(self.sum(&[OutputAudio, OutputImage, OutputVideo]));
        // Tokens of no known kind count as output, which is the dearest.
        output = output.max(total.saturating_sub(input));
        output = output.saturating_add(if total == 0 { self[Other] } else { 0 });

        let reasoning = self[Reasoning].max(self[Thoughts]);
        for field in [Input, ReadApart, WrittenApart, ToolPrompt, Thoughts, Total, Other] {
            self.values[field as usize] = 0;
        }
        [self[Prompt], self[Read], self[Written]] = [input, read, written];
        [self[Output], self[Reasoning]] = [output, reasoning];
        self
    }

    /// Of counts that have been totalled.
    fn parts(&self) -> PerPart<u64> {
        use Field::*;
        let mut parts = PerPart::default();
        let mut divide = |mut whole: u64, shares: &[(Part, u64)], rest: Part| {
            for &(part, share) in shares {
                parts[part] = share.min(whole);
                whole -= parts[part];
            }
            parts[rest] = whole;
        };
        let fresh = self[Prompt].saturating_sub(self.sum(&[Read, Written]));
        let audio = self[InputAudio].saturating_sub(self[ReadAudio]);
        let image = self[InputImage].saturating_sub(self[ReadImage]);
        let media = [
            (Part::InputAudio, audio),
            (Part::InputImage, image),
            (Part::InputVideo, self[InputVideo]),
        ];
        divide(fresh, &media, Part::Input);
        // Audio that the fresh input has no room for was in the cache.
        let read_audio = self[ReadAudio].saturating_add(audio.saturating_sub(fresh));
        let media = [(Part::CacheReadAudio, read_audio), (Part::CacheReadImage, self[ReadImage])];
        divide(self[Read], &media, Part::CacheRead);
        let lifetimes =
            [(Part::CacheWrite12h, self[Written12h]), (Part::CacheWrite1h, self[Written1h])];
        divide(self[Written], &lifetimes, Part::CacheWrite);
        let kinds = [
            (Part::OutputAudio, self[OutputAudio]),
            (Part::OutputImage, self[OutputImage]),
            (Part::OutputVideo, self[OutputVideo]),
            (Part::Reasoning, self[Reasoning]),
            (Part::Citation, self[Citations]),
        ];
        divide(self[Output], &kinds, Part::Output);
        parts[Part::AudioSeconds] = self[Seconds];
        parts
    }
}

/// Gathers a bill from the usage objects of one call.
#[derive(Clone, Default)]
pub(super) struct Reader {
    pub bill: Bill,
    counts: Counts,
    /// The provider's own usage, where a framework keeps it inside its own.
    raw: Option<Box<Counts>>,
    /// The part of the passes' tokens that the counts beside them hold too.
    repeated: [u64; 2],
}

impl Reader {
    pub fn note(&mut self, usage: JsonStr) {
        let counts = self.object(usage, Section::Top, 0);
        self.counts.merge(&counts, u64::max);
    }

    /// The output that has been counted so far.
    pub fn output(&self) -> u64 {
        self.counts.sum(&[Field::Output, Field::Thoughts])
    }

    /// `uncounted` is output that came after the last count.
    pub fn finish(mut self, uncounted: u64) -> Bill {
        let is_listed = !self.bill.passes.is_empty();
        let raw = self.raw.as_deref();
        self.bill.is_partial |=
            !(self.counts.is_whole() || is_listed || raw.is_some_and(Counts::is_whole));
        self.bill.unread = if self.bill.is_partial { self.counts[Field::Unread] } else { 0 };
        let says_output = [Field::Output, Field::Thoughts, Field::Total, Field::Seconds];
        self.bill.lacks_output = !(is_listed
            || raw.is_some()
            || says_output.iter().any(|field| self.counts.has(*field)));
        let mut counts = self.counts.totalled();
        raw.iter().for_each(|raw| counts.merge(&raw.totalled(), u64::max));
        counts[Field::Output] = counts[Field::Output].saturating_add(uncounted);
        self.bill.is_estimated = uncounted > 0;

        let plain = |input, output| {
            let mut parts = PerPart::default();
            (parts[Part::Input], parts[Part::Output]) = (input, output);
            parts
        };
        let own = match self.repeated {
            [0, 0] => counts.parts(),
            [input, output] => plain(
                counts[Field::Prompt].saturating_sub(input),
                counts[Field::Output].saturating_sub(output),
            ),
        };
        self.bill.passes.push(Pass { counts: own, ..Pass::default() });
        if counts.sum(&[Field::AdvisorInput, Field::AdvisorOutput]) > 0 {
            // Pydantic AI does not say which model advised.
            let counts = plain(counts[Field::AdvisorInput], counts[Field::AdvisorOutput]);
            self.bill.passes.push(Pass { model: Some("advisor".into()), is_advisor: true, counts });
        }
        self.bill
    }

    fn object(&mut self, object: JsonStr, section: Section, depth: u8) -> Counts {
        let mut counts = Counts::default();
        if depth > MAX_DEPTH {
            self.bill.is_partial = true;
            return counts;
        }
        let mut plain = Counts::default();
        for (name, value) in object.members() {
            let key = Key::of(&name);
            let key = self.without_tier(section, key.bytes());
            if let Some(field) =
                plain_count(key).filter(|_| section == Section::Top && is_whole_number(value))
            {
                plain[field] = plain[field].max(count(value).unwrap_or_default());
            }
            match meaning(section, key) {
                Some(meaning) => self.member(&mut counts, meaning, value, depth),
                None if matches!(section, Section::Top | Section::Details) => {
                    self.other_member(&mut counts, object, (&name, key), value, (section, depth));
                }
                None => {}
            }
        }
        if plain.has(Field::Input) && plain.has(Field::Output) {
            counts.merge(&plain, u64::max);
        }
        // OpenAI Agents and Gemini give lists, whose entries add up.
        for entry in object.elements() {
            let mut own = Counts::default();
            let first = |names: &[&str]| names.iter().find_map(|name| entry.sole_member(name));
            match first(&["modality", "ttl"]).and_then(|label| string_lossy(label.text())) {
                None => own = self.object(entry, section, depth + 1),
                Some(label) => {
                    let key = Key::of(label.rsplit('.').next().unwrap_or_default());
                    let tokens = first(&["tokenCount", "token_count", "tokens", "inputTokens"]);
                    if let Some((meaning, tokens)) = meaning(section, key.bytes()).zip(tokens) {
                        self.member(&mut own, meaning, tokens, depth);
                    }
                }
            }
            counts.merge(&own, u64::saturating_add);
        }
        counts
    }

    /// LangChain gives OpenAI's service tier as the start of its details' names.
    fn without_tier<'a>(&mut self, section: Section, key: &'a [u8]) -> &'a [u8] {
        if matches!(section, Section::Input | Section::Output) {
            for tier in ["priority", "flex"] {
                if let Some(rest) = key.strip_prefix(tier.as_bytes()) {
                    self.bill.service.tier = Some(tier.into());
                    return rest;
                }
            }
        }
        key
    }

    fn member(&mut self, counts: &mut Counts, meaning: Meaning, value: JsonStr, depth: u8) {
        let field = match meaning {
            Meaning::Either(field, _) if !value.is_object() => field,
            Meaning::Count(field) => field,
            Meaning::Either(_, section) | Meaning::Group(section) => {
                return counts.merge(&self.object(value, section, depth + 1), u64::max);
            }
        };
        match count(value) {
            Some(tokens) if field == Field::AdvisorInput => {
                counts[field] = counts[field].saturating_add(tokens);
            }
            Some(tokens) => counts[field] = counts[field].max(tokens),
            None if value == JsonStr::NULL => counts.null |= 1 << field as u32,
            // A response's own `reasoning` is a setting or a text.
            None => self.bill.is_partial |= field != Field::Reasoning,
        }
    }

    /// A member of `usage` that is not one of its counts.
    fn other_member(
        &mut self,
        counts: &mut Counts,
        usage: JsonStr,
        (name, key): (&str, &[u8]),
        value: JsonStr,
        (section, depth): (Section, u8),
    ) {
        match key {
            b"websearchrequests" | b"numsearchqueries" | b"searchunits" | b"numsourcesused" => {
                self.tool(name, value);
            }
            _ if section == Section::Details => {}
            b"numserversidetoolsused" => {
                let details = usage.sole_member("server_side_tool_usage_details");
                let is_itemized = details.is_some_and(|all| all.is_object());
                self.tool("server_side_tool", if is_itemized { JsonStr::NULL } else { value });
            }
            b"websearches" => self.tool("web_search", value),
            b"servertooluse" | b"serversidetoolusagedetails" | b"toolcallsdetails" => {
                for (tool, uses) in value.members() {
                    self.tool(&tool, uses.sole_member("invocation").unwrap_or(uses));
                }
            }
            b"groundingtoolcount" => {
                for entry in value.elements() {
                    let tool = entry.sole_member("type").and_then(|tool| string_lossy(tool.text()));
                    let uses = entry.sole_member("count").unwrap_or(JsonStr::NULL);
                    self.tool(&tool.unwrap_or_default(), uses);
                }
            }
            b"servicetier" | b"traffictype" => note_service(&mut self.bill.service.tier, value),
            b"speed" => note_service(&mut self.bill.service.speed, value),
            b"inferencegeo" => note_service(&mut self.bill.service.region, value),
            b"cost" | b"estimatedcost" => self.cost(usage, value),
            b"costinusdticks" => {
                let ticks = count(value).map(|ticks| Money::from_units(u128::from(ticks) * 100));
                self.bill.reported_cost = self.bill.reported_cost.max(ticks);
            }
            b"unmeasuredrequests" => self.bill.is_partial |= count(value) > Some(0),
            b"iterations" | b"requestusageentries" if depth == 0 => self.passes(value),
            b"raw" if depth == 0 && value.is_object() => {
                let mut inner = Self { bill: std::mem::take(&mut self.bill), ..Self::default() };
                inner.counts = inner.object(value, Section::Top, 1);
                value.sole_member("iterations").into_iter().for_each(|list| inner.passes(list));
                self.bill = inner.bill;
                // The AI SDK's counts hold every iteration.
                self.repeated = tokens_of(&self.bill.passes);
                self.raw = Some(Box::new(inner.counts));
            }
            // Cohere gives what it bills beside what it read.
            b"tokens" if value.is_object() && usage.sole_member("billed_units").is_some() => {}
            b"tokens" | b"billedunits" if value.is_object() => {
                counts.merge(&self.object(value, Section::Top, depth + 1), u64::max);
            }
            _ if counts_other_tokens(key) => {
                let tokens = count(value).unwrap_or_default();
                counts[Field::Other] = counts[Field::Other].saturating_add(tokens);
            }
            _ if !is_whole_number(value) => {}
            _ if has_any(key, &["search"]) && !is_setting(key) => self.tool(name, value),
            _ if may_be_used(key) => {
                let number = count(value).unwrap_or_default();
                counts[Field::Unread] = counts[Field::Unread].saturating_add(number);
            }
            _ => {}
        }
    }

    fn tool(&mut self, name: &str, uses: JsonStr) {
        match count(uses) {
            Some(uses) => self.bill.note_tool(name, uses),
            None => self.bill.is_partial |= uses != JsonStr::NULL,
        }
    }

    fn cost(&mut self, usage: JsonStr, value: JsonStr) {
        let mut cost = money(value.sole_member("total_cost").unwrap_or(value));
        // With the caller's own key, OpenRouter's cost is only its fee.
        if usage.sole_member("is_byok").is_some_and(|own_key| own_key.text() == "true") {
            let details = usage.sole_member("cost_details");
            let upstream =
                details.and_then(|all| money(all.sole_member("upstream_inference_cost")?));
            cost = cost.zip(upstream).map(|(fee, upstream)| fee.plus(upstream));
        }
        let noted = match usage.sole_member("details") {
            Some(_) => &mut self.bill.framework_cost,
            None => &mut self.bill.reported_cost,
        };
        *noted = cost.max(*noted);
    }

    /// A later list in a stream takes the place of an earlier one.
    fn passes(&mut self, list: JsonStr) {
        let (mut passes, mut repeated) = (Vec::new(), [0_u64; 2]);
        for entry in list.elements() {
            let text = |name| entry.sole_member(name).and_then(|value| string_lossy(value.text()));
            let (kind, counts) = (text("type"), self.object(entry, Section::Top, 1));
            self.bill.is_partial |= !counts.is_whole() || passes.len() == MAX_PASSES;
            let pass = Pass {
                model: text("model").map(Into::into),
                is_advisor: kind.as_deref() == Some("advisor_message"),
                counts: counts.totalled().parts(),
            };
            if !pass.is_advisor && kind.as_deref() != Some("compaction") {
                let [input, output] = tokens_of(std::slice::from_ref(&pass));
                repeated = [repeated[0].saturating_add(input), repeated[1].saturating_add(output)];
            }
            if passes.len() < MAX_PASSES {
                passes.push(pass);
            } else if let Some(last) = passes.last_mut() {
                for part in Part::ALL {
                    last.counts[part] = last.counts[part].saturating_add(pass.counts[part]);
                }
            }
        }
        if !passes.is_empty() {
            (self.bill.passes, self.repeated) = (passes, repeated);
        }
    }
}

/// Their input and their output.
fn tokens_of(passes: &[Pass]) -> [u64; 2] {
    passes.iter().map(Pass::usage).fold([0, 0], |[input, output], usage| {
        [usage.input.saturating_add(input), usage.output.saturating_add(output)]
    })
}

/// A later value in a stream takes the place of an earlier one. Bedrock's is an object.
pub(super) fn note_service(noted: &mut Option<String>, value: JsonStr) {
    if let Some(text) = string_lossy(value.sole_member("type").unwrap_or(value).text()) {
        *noted = Service::name(&text);
    }
}
