//! The quality verdict: whether a slide can be used, and why not.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use utoipa::ToSchema;

use super::statistics::Measures;
use crate::{
    analysis::{ImageQuality, QualityCheck, QualityLimits},
    util::round_to,
};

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
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Pass,
    Review,
    Rescan,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quality {
    /// The most severe of the reasons' verdicts.
    pub verdict: Verdict,
    /// The fraction of the tissue that was read, is in focus and is in no artefact.
    pub usable_fraction: f64,
    /// The checks that failed, the most severe first.
    pub reasons: Vec<QualityReason>,
    /// The checks that this slide or segmenter does not allow.
    pub not_assessed: Vec<QualityCheck>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QualityReason {
    pub check: QualityCheck,
    pub verdict: Verdict,
    pub value: f64,
    pub limit: f64,
    pub message: String,
}

impl Quality {
    /// None if `measures` has no artefacts.
    pub(super) fn assess(
        measures: &Measures,
        image: ImageQuality,
        limits: &QualityLimits,
    ) -> Option<Self> {
        let artefacts = measures.artefacts.as_ref()?;
        let (tissue_mm2, unread_mm2) = (measures.tissue.area_mm2, measures.unread.area_mm2);
        let divide = |part: f64, total: f64| if total > 0.0 { part / total } else { 0.0 };
        let get_fraction = |class: &str| Some(divide(*artefacts.by_class.get(class)?, tissue_mm2));
        let masked_blur = get_fraction("blur");
        let other_artefacts = divide(artefacts.area_mm2, tissue_mm2) - masked_blur.unwrap_or(0.0);
        // The sample is from the tissue outside the other artefacts, and detects milder blur than the mask.
        let sampled_blur = image.focus.map(|sample| {
            f64::from(sample.blurred_count) / f64::from(sample.field_count)
                * (1.0 - other_artefacts)
        });
        let blur = sampled_blur.into_iter().chain(masked_blur).reduce(f64::max);
        let values = [
            (QualityCheck::Tissue, Some(tissue_mm2)),
            (QualityCheck::Blur, blur),
            (QualityCheck::Fold, get_fraction("fold")),
            (QualityCheck::Pen, get_fraction("pen")),
            (QualityCheck::Artefacts, Some(other_artefacts)),
            (QualityCheck::Unread, Some(divide(unread_mm2, tissue_mm2 + unread_mm2))),
            (QualityCheck::CutOff, Some(image.cut_off_mm)),
            (QualityCheck::FaintStain, (tissue_mm2 > 0.0).then_some(image.stain_od)),
        ];
        let mut reasons: Vec<_> = (values.iter())
            .filter_map(|&(check, value)| QualityReason::check_value(check, value?, limits))
            .collect();
        reasons.sort_by_key(|reason| std::cmp::Reverse(reason.verdict));
        let usable_mm2 = tissue_mm2 * (1.0 - other_artefacts - blur.unwrap_or(0.0)).max(0.0);
        Some(Self {
            verdict: reasons.first().map_or(Verdict::Pass, |reason| reason.verdict),
            usable_fraction: round_to(divide(usable_mm2, tissue_mm2 + unread_mm2), 4),
            reasons,
            not_assessed: values
                .iter()
                .filter(|(_, value)| value.is_none())
                .map(|(check, _)| *check)
                .collect(),
        })
    }
}

impl QualityReason {
    fn check_value(check: QualityCheck, value: f64, limits: &QualityLimits) -> Option<Self> {
        let (value, limit) = (round_to(value, 6), limits.get(check));
        let candidates = [(Verdict::Rescan, limit.rescan), (Verdict::Review, Some(limit.review))];
        let is_violated =
            |limit: &f64| if check.has_lower_limit() { value < *limit } else { value > *limit };
        let (verdict, limit) = (candidates.into_iter())
            .find_map(|(verdict, limit)| Some((verdict, limit.filter(is_violated)?)))?;
        let percent = value * 100.0;
        let message = match check {
            QualityCheck::Tissue => format!("only {value:.3} mm² of tissue was found"),
            QualityCheck::Blur => format!("{percent:.0}% of the tissue is out of focus"),
            QualityCheck::Fold => format!("{percent:.1}% of the tissue is folded"),
            QualityCheck::Pen => format!("pen covers {percent:.1}% of the tissue"),
            QualityCheck::Artefacts => format!("artefacts cover {percent:.1}% of the tissue"),
            QualityCheck::Unread => format!("{percent:.2}% of the tissue could not be read"),
            QualityCheck::CutOff => format!("the scan's edge cuts {value:.1} mm of tissue"),
            QualityCheck::FaintStain => format!("the stain is faint: optical density {value:.2}"),
        };
        Some(Self { check, verdict, value, limit, message })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Of 10 mm² of tissue, with 50 fields of which `blurred_count` are blurred.
    fn assess(fold_mm2: f64, blurred_count: u32, limits: &QualityLimits) -> Quality {
        let measures = json!({
            "tissue": {"area_mm2": 10},
            "unread": {"area_mm2": 0},
            "artefacts": {"area_mm2": fold_mm2, "by_class": {"fold": fold_mm2}, "not_assessed": []},
        });
        let focus = json!({"field_count": 50, "blurred_count": blurred_count});
        let image = json!({"focus": focus, "stain_od": 0.5, "cut_off_mm": 0});
        Quality::assess(&from_value(measures).unwrap(), from_value(image).unwrap(), limits).unwrap()
    }

    #[test]
    fn verdict_is_that_of_the_most_severe_reason() {
        let limits = QualityLimits::default();
        assert_eq!(assess(0.5, 5, &limits).verdict, Verdict::Pass);
        assert_eq!(assess(0.6, 0, &limits).verdict, Verdict::Review);
        let quality = assess(1.0, 25, &limits);
        let reasons =
            quality.reasons.iter().map(|reason| (reason.check, reason.value, reason.limit));
        assert!(reasons.eq([(QualityCheck::Blur, 0.45, 0.3), (QualityCheck::Fold, 0.1, 0.05)]));
        assert_eq!((quality.verdict, quality.usable_fraction), (Verdict::Rescan, 0.45));
        assert_eq!(quality.not_assessed, [QualityCheck::Pen]);
    }

    #[test]
    fn limits_replace_the_defaults() {
        assert_eq!(assess(0.6, 0, &"fold=0.1".parse().unwrap()).verdict, Verdict::Pass);
        assert_eq!(assess(0.3, 0, &"fold=0.01:0.02".parse().unwrap()).verdict, Verdict::Rescan);
        assert_eq!(assess(0.0, 0, &"faint_stain=0.6".parse().unwrap()).verdict, Verdict::Review);
    }
}
