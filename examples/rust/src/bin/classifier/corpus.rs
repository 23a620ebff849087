//! Reads lines of the form "__label__name some text" as hashed features, by the rules that
//! examples/c/corpus.h gives.

pub const BUCKETS: usize = 1 << 20;
const MAX_CLASSES: usize = 4096;
const LABEL: &str = "__label__";
const FNV_BASIS: u64 = 14695981039346656037;
const FNV_PRIME: u64 = 1099511628211;

pub struct Example {
    pub features: Vec<u32>,
    pub label: usize,
}

pub struct Corpus {
    pub examples: Vec<Example>,
    pub classes: usize,
}

fn is_separator(character: char) -> bool {
    match character {
        '\u{A0}'..='\u{BF}' | '\u{2000}'..='\u{207F}' | '\u{3000}'..='\u{3002}' => true,
        _ => character.is_ascii() && !character.is_ascii_alphanumeric(),
    }
}

/// Text pasted from the web often has no-break spaces.
fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\u{A0}' | '\u{2000}'..='\u{200B}' | '\u{202F}' | '\u{3000}')
}

fn hash(start: u64, text: &str) -> u64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    text.bytes().map(|byte| byte.to_ascii_lowercase()).fold(start, mix)
}

/// Each word, followed by the pair that it ends.
fn features(text: &str) -> Vec<u32> {
    let bucket = |hash: u64| ((hash ^ (hash >> 32)) % BUCKETS as u64) as u32;
    let (mut features, mut previous) = (Vec::new(), None);
    for word in text.split(is_separator).filter(|word| !word.is_empty()) {
        let alone = hash(FNV_BASIS, word);
        features.push(bucket(alone));
        features.extend(previous.map(|previous| bucket(hash(hash(previous, " "), word))));
        previous = Some(alone);
    }
    features
}

fn split_label(line: &str) -> Result<(&str, &str), &'static str> {
    let (name, words) = line.split_once(is_space).unwrap_or((line, ""));
    if !name.starts_with(LABEL) || name == LABEL {
        return Err("no label: a line must start with __label__name");
    }
    if words.contains(LABEL) {
        return Err("a second label: an example has one, on a line of its own");
    }
    Ok((name, words))
}

pub fn parse(bytes: &[u8]) -> Result<Corpus, String> {
    let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("not UTF-8 text: save the file as UTF-8")?;
    let (mut names, mut examples) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.trim_start_matches('\u{FEFF}').trim_start_matches(is_space);
        if line.is_empty() {
            continue;
        }
        let (name, words) = split_label(line).map_err(|cause| format!("line {number}: {cause}"))?;
        let label = names.iter().position(|&known| known == name).unwrap_or(names.len());
        if label == MAX_CLASSES {
            return Err(format!("line {number}: more than {MAX_CLASSES} different labels"));
        }
        if label == names.len() {
            names.push(name);
        }
        examples.push(Example { features: features(words), label });
    }
    Ok(Corpus { examples, classes: names.len() })
}
