//! What applying a schema can cost, worked out from how its subschemas lead to one another.

/// Subschemas nested on one value, and applied to one value in all.
const MAX_CHAIN: u64 = 64;
const MAX_BREADTH: u64 = 20_000;

/// Subschemas open at once that fit a 2 MiB stack with room to spare, if `jsonschema` is optimised.
const MAX_OPEN: u64 = 640;

/// Subschemas that may still be applied, each with an error, after the meter has run out.
const MAX_UNWINDING: u64 = 100_000;

/// Bytes of value times weight of schema: about a millisecond at worst.
const QUICK_WORK: u64 = 200_000;

/// What a subschema is applied to, seen from its parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    SameValue,
    /// One member or element, which no other `OneChild` of that parent shares.
    OneChild,
    AnyChild,
}

#[derive(Default)]
pub struct Subschema {
    pub applies: Vec<(Target, usize)>,
    /// The work of its own keywords beyond the ordinary.
    pub weight: u64,
}

pub struct Cost {
    /// The most work that one byte of a value can cause.
    weight: u64,
    /// How far into a value validation may go before the stack is in danger.
    pub max_depth: usize,
    pub max_explained_depth: usize,
}

impl Cost {
    /// The first subschema is the root. Fails on a schema that no value could get through.
    pub fn of(subschemas: &[Subschema]) -> Result<Self, String> {
        let in_place = measure(subschemas, |target| target == Target::SameValue);
        let (mut chain, mut breadth) = (1, 1);
        for extent in in_place {
            let extent = extent.ok_or(
                "has a $ref that leads back to itself without entering a property or an item; \
                 remove that $ref",
            )?;
            (chain, breadth) = (extent.height.max(chain), extent.count.max(breadth));
        }
        if chain > MAX_CHAIN || breadth > MAX_BREADTH {
            return Err(format!(
                "applies more than {MAX_BREADTH} subschemas to one value, or nests more than \
                 {MAX_CHAIN} on it; use fewer $ref, allOf, anyOf and oneOf"
            ));
        }
        let whole = measure(subschemas, |_| true).first().copied().flatten();
        let max_depth = match whole {
            Some(whole) if whole.height <= MAX_OPEN => u64::from(u8::MAX),
            _ => MAX_OPEN / chain,
        };
        Ok(Self {
            weight: whole.map_or(u64::MAX, |whole| whole.weight),
            max_depth: max_depth as usize,
            max_explained_depth: max_depth.min(MAX_UNWINDING / breadth) as usize,
        })
    }

    pub fn is_slow(&self, bytes: usize) -> bool {
        self.weight.saturating_mul(bytes as u64) > QUICK_WORK
    }
}

/// What lies on the way from a subschema to any one leaf of a value.
#[derive(Clone, Copy)]
struct Extent {
    height: u64,
    count: u64,
    weight: u64,
}

/// Works up from the leaves, so a long chain of `$ref`s needs no stack. None marks a subschema
/// that leads to a cycle.
fn measure(subschemas: &[Subschema], follows: impl Fn(Target) -> bool) -> Vec<Option<Extent>> {
    let edges = |id: usize| subschemas[id].applies.iter().filter(|(target, _)| follows(*target));
    let ids = 0..subschemas.len();
    let mut parents = vec![Vec::new(); subschemas.len()];
    for id in ids.clone() {
        edges(id).for_each(|&(_, child)| parents[child].push(id));
    }
    let mut unmeasured: Vec<_> = ids.clone().map(|id| edges(id).count()).collect();
    let mut ready: Vec<_> = ids.filter(|&id| unmeasured[id] == 0).collect();
    let mut extents: Vec<Option<Extent>> = vec![None; subschemas.len()];
    while let Some(id) = ready.pop() {
        let mut own = Extent { height: 1, count: 1, weight: subschemas[id].weight };
        let mut heaviest_child = 0;
        for (target, child) in edges(id).filter_map(|&(target, id)| Some((target, extents[id]?))) {
            own.height = own.height.max(child.height + 1);
            own.count = own.count.saturating_add(child.count);
            if target == Target::OneChild {
                heaviest_child = child.weight.max(heaviest_child);
            } else {
                own.weight = own.weight.saturating_add(child.weight);
            }
        }
        own.weight = own.weight.saturating_add(heaviest_child).saturating_add(1);
        extents[id] = Some(own);
        for &parent in &parents[id] {
            unmeasured[parent] -= 1;
            if unmeasured[parent] == 0 {
                ready.push(parent);
            }
        }
    }
    extents
}
