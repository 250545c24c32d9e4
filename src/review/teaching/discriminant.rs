//! Regularized linear discriminant analysis with equal priors, and its cross-validation.
//!
//! It has a closed form, so a fit is deterministic and fast enough to repeat at each click.

use crate::model::LinearModel;

/// Added to the within-class variance of each standardized input.
const RIDGE: f64 = 0.3;
const FOLD_COUNT: usize = 5;

/// The inputs of one class's examples. It has at least 2.
pub type ClassExamples<'a> = Vec<&'a [f32]>;

/// Every class has the same weight, because the number of clicks says nothing about its frequency.
pub fn fit_discriminant(classes: &[ClassExamples<'_>]) -> LinearModel {
    let input_count = classes[0][0].len();
    let means: Vec<_> = classes.iter().map(|rows| compute_mean(rows)).collect();
    let mut covariance = vec![vec![0.0; input_count]; input_count];
    for (rows, mean) in classes.iter().zip(&means) {
        let weight = 1.0 / (rows.len() * classes.len()) as f64;
        for row in rows {
            let deviations: Vec<_> =
                row.iter().zip(mean).map(|(value, mean)| f64::from(*value) - mean).collect();
            for (sums, a) in covariance.iter_mut().zip(&deviations) {
                sums.iter_mut().zip(&deviations).for_each(|(sum, b)| *sum += weight * a * b);
            }
        }
    }
    // Relative to the centre, the weights and biases are small, and lose nothing as f32.
    let centre = compute_mean(&means);
    let offsets: Vec<Vec<_>> =
        means.iter().map(|mean| mean.iter().zip(&centre).map(|(a, b)| a - b).collect()).collect();
    for (index, row) in covariance.iter_mut().enumerate() {
        let between_variance =
            offsets.iter().map(|offset| offset[index].powi(2)).sum::<f64>() / classes.len() as f64;
        // The floor keeps the matrix invertible if an input is constant.
        row[index] += RIDGE * (row[index] + between_variance) + 1e-8;
    }
    let weights = solve_positive_definite(covariance, offsets);
    let biases = weights.iter().zip(&means).map(|(weights, mean)| {
        let midpoint = mean.iter().zip(&centre).map(|(a, b)| a.midpoint(*b));
        -weights.iter().zip(midpoint).map(|(weight, value)| weight * value).sum::<f64>() as f32
    });
    LinearModel {
        biases: biases.collect(),
        weights: weights.iter().map(|row| row.iter().map(|item| *item as f32).collect()).collect(),
    }
}

/// For each class, the fraction of its examples that a fit without their fold classifies correctly.
pub fn cross_validate(classes: &[ClassExamples<'_>]) -> Vec<f64> {
    let mut accuracies = vec![0.0; classes.len()];
    for fold in 0..FOLD_COUNT {
        let (held_out, training): (Vec<_>, Vec<_>) =
            classes.iter().map(|rows| split_fold(rows, fold)).unzip();
        let model = fit_discriminant(&training);
        for (class, rows) in held_out.iter().enumerate() {
            let correct_count = rows.iter().filter(|row| model.predict_class(row) == class).count();
            accuracies[class] += correct_count as f64 / classes[class].len() as f64;
        }
    }
    accuracies
}

/// Folds are contiguous: neighbouring examples are correlated, and would inflate the accuracy.
fn split_fold<'a>(rows: &[&'a [f32]], fold: usize) -> (ClassExamples<'a>, ClassExamples<'a>) {
    let [start, end] = [fold, fold + 1].map(|edge| edge * rows.len() / FOLD_COUNT);
    (rows[start..end].to_vec(), [&rows[..start], &rows[end..]].concat())
}

fn compute_mean<T: Copy + Into<f64>>(rows: &[impl AsRef<[T]>]) -> Vec<f64> {
    let compute_sum = |index| rows.iter().map(|row| row.as_ref()[index]).map(T::into).sum::<f64>();
    (0..rows[0].as_ref().len()).map(|index: usize| compute_sum(index) / rows.len() as f64).collect()
}

/// Solves `matrix` x = b for each b of `vectors`. Such a matrix needs no pivoting.
fn solve_positive_definite(mut matrix: Vec<Vec<f64>>, mut vectors: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for pivot in 0..matrix.len() {
        let pivot_row = matrix[pivot].clone();
        for (index, row) in matrix.iter_mut().enumerate().filter(|(index, _)| *index != pivot) {
            let factor = row[pivot] / pivot_row[pivot];
            row.iter_mut().zip(&pivot_row).for_each(|(value, other)| *value -= factor * other);
            vectors.iter_mut().for_each(|vector| vector[index] -= factor * vector[pivot]);
        }
    }
    for vector in &mut vectors {
        vector.iter_mut().enumerate().for_each(|(index, value)| *value /= matrix[index][index]);
    }
    vectors
}

#[cfg(test)]
mod tests {
    use super::*;

    fn borrow_rows(classes: &[Vec<Vec<f32>>]) -> Vec<ClassExamples<'_>> {
        classes.iter().map(|rows| rows.iter().map(Vec::as_slice).collect()).collect()
    }

    #[test]
    fn linear_system_is_solved() {
        let matrix = vec![vec![4.0, 2.0, 0.0], vec![2.0, 5.0, 1.0], vec![0.0, 1.0, 3.0]];
        let solution = solve_positive_definite(matrix, vec![vec![0.0, -5.0, 7.0]]).remove(0);
        for (actual, expected) in solution.iter().zip([1.0, -2.0, 3.0]) {
            assert!((actual - expected).abs() < 1e-12, "{solution:?}");
        }
    }

    #[test]
    fn boundary_is_midway_whatever_the_counts_scales_and_constant_inputs() {
        let create_rows = |centre: f32, count| {
            (0..count).map(|index| vec![centre + [-1e-3, 1e-3][index % 2], 900.0]).collect()
        };
        let model = fit_discriminant(&borrow_rows(&[create_rows(0.01, 4), create_rows(0.02, 400)]));
        assert_eq!(model.predict_class(&[0.0149, 900.0]), 0);
        assert_eq!(model.predict_class(&[0.0151, 900.0]), 1);
    }

    #[test]
    fn cross_validation_gives_chance_for_noise_and_one_for_separate_classes() {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut measure_accuracy = |separation: f32, count| {
            let classes = [0.0, separation].map(|shift| {
                (0..count).map(|_| (0..40).map(|_| rng.f32() + shift).collect()).collect()
            });
            cross_validate(&borrow_rows(&classes)).iter().sum::<f64>() / 2.0
        };
        // With 40 inputs, the accuracy on the training examples is about 0.9.
        let noise_accuracy = (0..5).map(|_| measure_accuracy(0.0, 30)).sum::<f64>() / 5.0;
        assert!((0.4..0.6).contains(&noise_accuracy), "{noise_accuracy}");
        assert!(measure_accuracy(1.0, 3) > 0.999);
    }
}
