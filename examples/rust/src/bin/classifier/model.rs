//! The model: plain Rust, with no word of ranks. It looks up a text's words and word pairs in a
//! large table, takes the mean of those rows, and applies a linear layer and softmax.

use crate::corpus::Example;

pub const WIDTH: usize = 32;

pub struct Model<'a> {
    pub table: &'a [f32],  // [BUCKETS, WIDTH]
    pub weight: &'a [f32], // [classes, WIDTH]
    pub bias: &'a [f32],   // [classes]
}

/// A batch touches few rows of the table, so its gradient is a list of rows.
#[derive(Default)]
pub struct Rows {
    pub indices: Vec<i64>,
    pub values: Vec<f32>,
}

pub struct Gradients<'a> {
    pub table: &'a mut Rows,
    pub weight: &'a mut [f32],
    pub bias: &'a mut [f32],
}

fn add_scaled(sum: &mut [f32], scale: f32, values: &[f32]) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

/// Eight separate sums, since a compiler may not reorder a single one into vectors.
fn dot(left: &[f32], right: &[f32; WIDTH]) -> f32 {
    let mut sums = [0.0; 8];
    for (left, right) in left.chunks_exact(8).zip(right.chunks_exact(8)) {
        (0..8).for_each(|k| sums[k] += left[k] * right[k]);
    }
    sums.iter().sum()
}

fn share(text: &Example) -> f32 {
    1.0 / text.features.len().max(1) as f32
}

fn best(scores: &[f32]) -> usize {
    (0..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best })
}

impl Model<'_> {
    /// A text's mean row, and its score for each class.
    fn forward(&self, text: &Example) -> ([f32; WIDTH], Vec<f32>) {
        let mut mean = [0.0; WIDTH];
        for &feature in &text.features {
            add_scaled(&mut mean, share(text), &self.table[feature as usize * WIDTH..][..WIDTH]);
        }
        let rows = self.weight.chunks_exact(WIDTH).zip(self.bias);
        (mean, rows.map(|(row, bias)| bias + dot(row, &mean)).collect())
    }

    pub fn predict(&self, text: &Example) -> usize {
        best(&self.forward(text).1)
    }

    /// Adds `scale` times the gradient of a text's cross-entropy loss. Returns that loss.
    fn backward(&self, text: &Example, scale: f32, gradients: &mut Gradients) -> f32 {
        let (mean, mut scores) = self.forward(text);
        let highest = scores[best(&scores)];
        let margin = highest - scores[text.label];
        scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
        let total: f32 = scores.iter().sum();

        let mut row_gradient = [0.0; WIDTH];
        for (class, score) in scores.iter().enumerate() {
            let error = (score / total - f32::from(class == text.label)) * scale;
            let row = class * WIDTH..(class + 1) * WIDTH;
            gradients.bias[class] += error;
            add_scaled(&mut gradients.weight[row.clone()], error, &mean);
            add_scaled(&mut row_gradient, error * share(text), &self.weight[row]);
        }
        for &feature in &text.features {
            gradients.table.indices.push(feature.into()); // repeats are fine: they get summed
            gradients.table.values.extend_from_slice(&row_gradient);
        }
        margin + total.ln()
    }

    /// Computes the gradients of a batch's mean loss, and returns that loss.
    pub fn compute_gradients(&self, batch: &[&Example], mut gradients: Gradients) -> f32 {
        gradients.table.indices.clear();
        gradients.table.values.clear();
        gradients.weight.fill(0.0);
        gradients.bias.fill(0.0);
        let scale = 1.0 / batch.len() as f32;
        batch.iter().map(|text| self.backward(text, scale, &mut gradients)).sum::<f32>() * scale
    }
}
