//! The constraints on a card's values.

use std::collections::HashSet;

use super::{Activation, Card, InputType, MAX_RAYS, ObjectGeometry, OutputLayout, Task};

const MAX_FEATURES: usize = 128;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err(format!($($message)+));
        }
    };
}

impl Card {
    pub(super) fn validate(&self) -> Result<(), String> {
        let (tile, tolerance, layout) = (self.tile, self.mpp_tolerance, self.output.layout);
        require!(self.mpp.is_plausible(), "`mpp` must be from 0.05 to 40, not {}", self.mpp.0);
        require!((64..=2048).contains(&tile), "`tile` must be from 64 to 2048, not {tile}");
        require!(
            (0.0..=0.25).contains(&tolerance),
            "`mpp_tolerance` must be from 0 to 0.25, not {tolerance}"
        );
        if let Some(halo) = self.halo {
            require!(
                layout == OutputLayout::Grid,
                "`halo` needs the output layout `grid`, not `{layout}`"
            );
            require!(halo.is_multiple_of(16), "`halo` must be a multiple of 16, not {halo}");
            require!(
                halo <= tile / 4 && tile.is_multiple_of(64),
                "`tile` must be a multiple of 64 and at least 4 times `halo` ({halo}), not {tile}"
            );
        }
        self.validate_classes()?;
        self.validate_input()?;
        self.validate_output()
    }

    fn validate_classes(&self) -> Result<(), String> {
        let (class_count, mut names) = (self.classes.len(), HashSet::new());
        require!(
            (1..=64).contains(&class_count),
            "it must have 1 to 64 `classes`, not {class_count}"
        );
        for class in &self.classes {
            require!(names.insert(&class.name), "two `classes` have the name {:?}", class.name);
        }
        require!(!self.files.is_empty(), "it must name a file under `files`");
        for thresholds in self.files.values().map(|file| &file.thresholds) {
            require!(
                thresholds.len() == class_count,
                "`thresholds` needs one value for each of {class_count} classes, not {thresholds:?}"
            );
            require!(
                thresholds.iter().all(|value| *value > 0.0 && *value <= 1.0),
                "`thresholds` must be above 0 and at most 1, not {thresholds:?}"
            );
        }
        Ok(())
    }

    fn validate_input(&self) -> Result<(), String> {
        let (input, is_float) = (&self.input, self.input.element == InputType::Float32);
        require!(
            input.mean.iter().all(|value| value.is_finite()),
            "`mean` must be finite, not {:?}",
            input.mean
        );
        require!(
            input.std.iter().all(|value| *value > 0.0 && value.is_finite()),
            "`std` must be positive, not {:?}",
            input.std
        );
        require!(
            is_float || !input.has_mean_or_std(),
            "`mean` and `std` need a float32 input, not uint8"
        );
        if let Some([low, high]) = input.percentiles {
            require!(
                0.0 <= low && low < high && high <= 100.0,
                "`percentiles` must ascend from 0 to 100, not [{low}, {high}]"
            );
            require!(
                is_float && !input.has_mean_or_std(),
                "`percentiles` needs a float32 input without `mean` and `std`"
            );
        }
        Ok(())
    }

    fn validate_output(&self) -> Result<(), String> {
        use OutputLayout::{
            EndToEnd, Grid, LabelMap, PatchClasses, Probabilities, Stardist, Yolov5, Yolov8,
        };
        let output = &self.output;
        let (layout, rays, has_geometry) =
            (output.layout, output.rays, output.geometry != ObjectGeometry::Box);
        require!(
            layout.get_task() == self.task,
            "the output layout `{layout}` is for a {}, and `task` is that of a {}",
            layout.get_task().get_noun(),
            self.task.get_noun()
        );
        require!(
            output.nms_iou > 0.0 && output.nms_iou < 1.0,
            "`nms_iou` must be between 0 and 1, not {}",
            output.nms_iou
        );
        if let Some(threshold) = output.tile_nms_threshold {
            require!(
                threshold > 0.0 && threshold <= 1.0,
                "`tile_nms_threshold` must be above 0 and at most 1, not {threshold}"
            );
        }
        let optional_keys = [
            (
                "tile_nms_threshold",
                output.tile_nms_threshold.is_some(),
                self.task == Task::Detect && layout != Grid,
            ),
            ("geometry", has_geometry, matches!(layout, Yolov5 | Yolov8 | EndToEnd)),
            ("rays", rays > 0, has_geometry || matches!(layout, Grid | Stardist)),
            ("features", output.features > 0, layout == Grid),
            (
                "activation",
                output.activation != Activation::None,
                matches!(layout, Probabilities | PatchClasses),
            ),
            ("channels_last", output.channels_last, matches!(layout, Probabilities | Stardist)),
            ("background", output.background.is_some(), self.task == Task::Segment),
            ("role", self.role.is_some(), self.task == Task::Segment),
        ];
        for (key, is_stated, is_applicable) in optional_keys {
            require!(
                !is_stated || is_applicable,
                "`{key}` does not apply to the output layout `{layout}`"
            );
        }
        if rays > 0 || has_geometry || layout == Stardist {
            require!(
                (8..=MAX_RAYS).contains(&rays),
                "`rays` must be from 8 to {MAX_RAYS}, not {rays}"
            );
        }
        require!(
            output.features <= MAX_FEATURES,
            "`features` must be from 0 to {MAX_FEATURES}, not {}",
            output.features
        );
        require!(
            output.names.len() <= output.get_max_tensor_count(),
            "`names` has more outputs than the layout `{layout}` reads: {:?}",
            output.names
        );
        let class_count = self.classes.len();
        match output.background {
            Some(index) => {
                require!(
                    index <= class_count,
                    "`background` must be from 0 to {class_count}, not {index}"
                );
            }
            None if layout == LabelMap || output.activation == Activation::Softmax => {
                self.check_exhaustive_classes()?
            }
            None => {}
        }
        Ok(())
    }

    /// For a model that assigns every pixel to a class: as artefacts, they would cover the slide.
    pub(in crate::model) fn check_exhaustive_classes(&self) -> Result<(), String> {
        require!(
            self.has_compartment_classes(),
            "every pixel gets one of its `classes`, so all tissue would be an artefact; state the index of the \
             `background` channel and remove it from `classes`, or state `role = \"compartments\"`"
        );
        Ok(())
    }
}
