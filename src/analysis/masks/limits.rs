//! The operator's limits for the quality verdict.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QualityCheck {
    Tissue,
    Blur,
    Fold,
    Pen,
    Artefacts,
    Unread,
    CutOff,
    FaintStain,
}

impl QualityCheck {
    /// Whether a value fails by being below its limit, and not above it.
    pub fn has_lower_limit(self) -> bool {
        matches!(self, Self::Tissue | Self::FaintStain)
    }

    pub fn is_fraction(self) -> bool {
        !self.has_lower_limit() && self != Self::CutOff
    }

    fn get_default_limit(self) -> Limit {
        let (review, rescan) = match self {
            Self::Tissue => (0.001, Some(0.001)),
            Self::Blur => (0.1, Some(0.3)),
            Self::Fold => (0.05, None),
            Self::Pen => (0.02, Some(0.25)),
            Self::Artefacts => (0.2, None),
            Self::Unread => (0.0, Some(0.01)),
            Self::CutOff => (0.5, None),
            Self::FaintStain => (0.1, None),
        };
        Limit { review, rescan }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub review: f64,
    pub rescan: Option<f64>,
}

/// Written as `CHECK=REVIEW[:RESCAN],...`. Any other check keeps its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct QualityLimits(BTreeMap<QualityCheck, Limit>);

impl QualityLimits {
    pub fn get(&self, check: QualityCheck) -> Limit {
        self.0.get(&check).copied().unwrap_or(check.get_default_limit())
    }
}

fn parse_entry(entry: &str) -> Result<(QualityCheck, Limit), String> {
    let (name, numbers) = (entry.split_once('=')).ok_or_else(|| {
        format!("{entry:?} must have the form CHECK=REVIEW or CHECK=REVIEW:RESCAN")
    })?;
    let check: QualityCheck = name.trim().parse().map_err(|_| {
        format!("there is no check {name:?}; there are: {}", QualityCheck::VARIANTS.join(", "))
    })?;
    let max = if check.is_fraction() { 1.0 } else { 10_000.0 };
    let parse_number = |text: &str| {
        let number = text.trim().parse().ok().filter(|number| (0.0..=max).contains(number));
        number.ok_or_else(|| format!("a limit of {check} must be from 0 to {max}, not {text:?}"))
    };
    let limit = match numbers.split_once(':') {
        Some((review, rescan)) => {
            Limit { review: parse_number(review)?, rescan: Some(parse_number(rescan)?) }
        }
        None => Limit { review: parse_number(numbers)?, rescan: None },
    };
    let is_reversed = |rescan| {
        if check.has_lower_limit() { rescan > limit.review } else { rescan < limit.review }
    };
    if limit.rescan.is_some_and(is_reversed) {
        return Err(format!("in {entry:?}, the rescan limit is stricter than the review limit"));
    }
    Ok((check, limit))
}

impl FromStr for QualityLimits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut limits = BTreeMap::new();
        for entry in text.split(',') {
            let (check, limit) = parse_entry(entry)?;
            if limits.insert(check, limit).is_some() {
                return Err(format!("the check {check} is given twice"));
            }
        }
        Ok(Self(limits))
    }
}

impl fmt::Display for QualityLimits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (check, Limit { review, rescan })) in self.0.iter().enumerate() {
            write!(formatter, "{}{check}={review}", if index > 0 { "," } else { "" })?;
            rescan.map_or(Ok(()), |rescan| write!(formatter, ":{rescan}"))?;
        }
        Ok(())
    }
}

impl TryFrom<String> for QualityLimits {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<QualityLimits> for String {
    fn from(limits: QualityLimits) -> Self {
        limits.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_name_the_value() {
        for (text, expected) in [
            ("blur", "\"blur\" must have the form"),
            ("blurr=0.1", "no check \"blurr\""),
            ("blur=10", "from 0 to 1, not \"10\""),
            ("cut_off=NaN", "not \"NaN\""),
            ("blur=0.3:0.1", "stricter"),
            ("faint_stain=0.1:0.3", "stricter"),
            ("pen=0,pen=1", "pen is given twice"),
        ] {
            let message = text.parse::<QualityLimits>().unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn fuzzed_text_is_rejected_or_round_trips() {
        let tokens = ["blur=", "cut_off=", "0.1", "1", ":", ",", "-", "e9", " ", "µ"];
        let mut rng = fastrand::Rng::with_seed(11);
        let mut create_text = || (0..rng.usize(..8)).map(|_| tokens[rng.usize(..10)]).collect();
        let texts: Vec<String> = (0..20_000).map(|_| create_text()).collect();
        let parsed: Vec<QualityLimits> =
            texts.iter().filter_map(|text| text.parse().ok()).collect();
        assert!(parsed.len() > 50);
        assert!(parsed.iter().all(|limits| limits.to_string().parse().as_ref() == Ok(limits)));
    }
}
