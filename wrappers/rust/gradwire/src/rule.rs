use crate::ffi::{Field, c_enum, filled, unknown};
use crate::{Result, sys};

c_enum! {
    /// An update formula, as in `torch.optim`. Under each, a sparse gradient touches only its rows.
    pub enum Rule {
        /// Weight decay is added to the gradient.
        Adam = GW_ADAM,
        /// Weight decay is decoupled.
        AdamW = GW_ADAMW,
        /// Adds epsilon before the bias correction, and has no weight decay.
        SparseAdam = GW_SPARSE_ADAM,
        /// With momentum, dampening and Nesterov's variant.
        Sgd = GW_SGD,
        /// One sum of squares for each element.
        Adagrad = GW_ADAGRAD,
        /// One sum for each row of a table: of its mean square.
        RowwiseAdagrad = GW_ROWWISE_ADAGRAD,
        /// As in its paper, with sign(0) = 0 and decoupled decay.
        Lion = GW_LION,
        /// Momentum, orthogonalised matrix by matrix, with decoupled decay. It takes dense weights
        /// of two or more dimensions, and loads a BLAS.
        Muon = GW_MUON,
    }
}

impl Rule {
    /// The rule with its default hyperparameters, whose methods change them.
    pub fn defaults(self) -> Hyperparameters {
        Hyperparameters::from_c(&self.raw_defaults()).expect("the library gave this rule")
    }

    fn raw_defaults(self) -> sys::gw_rule_options {
        // SAFETY: the call is thread safe, and the struct is the header's.
        unsafe { filled(|raw, size| sys::gw_rule_options_init(raw, size, self as i32)) }
            .expect("the library knows this struct and rule")
    }
}

impl From<Rule> for Hyperparameters {
    fn from(rule: Rule) -> Self {
        rule.defaults()
    }
}

macro_rules! hyperparameters {
    (
        numbers { $($(#[$number_doc:meta])* $number:ident,)* }
        counts { $($(#[$count_doc:meta])* $count:ident,)* }
        flags { $($(#[$flag_doc:meta])* $flag:ident,)* }
    ) => {
        /// A rule and its hyperparameters, from [`Rule::defaults`]. An optimizer refuses them if
        /// one that the rule lacks is set.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        #[must_use]
        pub struct Hyperparameters {
            /// The formula.
            pub rule: Rule,
            $($(#[$number_doc])* pub $number: f64,)*
            $($(#[$count_doc])* pub $count: usize,)*
            $($(#[$flag_doc])* pub $flag: bool,)*
        }

        impl Hyperparameters {
            $($(#[$number_doc])* pub fn $number(self, $number: f64) -> Self {
                Self { $number, ..self }
            })*

            $($(#[$count_doc])* pub fn $count(self, $count: usize) -> Self {
                Self { $count, ..self }
            })*

            $($(#[$flag_doc])* pub fn $flag(self, $flag: bool) -> Self {
                Self { $flag, ..self }
            })*

            pub(crate) fn from_c(raw: &sys::gw_rule_options) -> Result<Self> {
                let rule = Rule::from_code(raw.rule).ok_or_else(|| unknown("rule", raw.rule))?;
                Ok(Self {
                    rule,
                    $($number: raw.$number,)*
                    $($count: raw.$count as usize,)*
                    $($flag: raw.$flag != 0,)*
                })
            }

            pub(crate) fn to_c(self) -> sys::gw_rule_options {
                sys::gw_rule_options {
                    $($number: self.$number,)*
                    $($count: self.$count.to_c(),)*
                    $($flag: self.$flag.to_c(),)*
                    ..self.rule.raw_defaults()
                }
            }
        }
    };
}

hyperparameters! {
    numbers {
        /// By default 0.001; Adagrad 0.01; Lion 0.0001.
        learning_rate,
        /// Adam and Lion. By default 0.9.
        beta1,
        /// By default 0.999 for Adam, and 0.99 for Lion.
        beta2,
        /// By default 1e-8 for Adam, 1e-10 for Adagrad, and 1e-7 for Muon.
        epsilon,
        /// By default 0.01 for AdamW, 0.1 for Muon, else 0.
        weight_decay,
        /// By default 0 for SGD, and 0.95 for Muon.
        momentum,
        /// SGD. By default 0.
        dampening,
        /// Adagrad. By default 0.
        learning_rate_decay,
        /// Adagrad. By default 0.
        initial_accumulator,
        /// Muon: a round maps a singular value s to a s + b s³ + c s⁵. By default 3.4445.
        ns_a,
        /// Muon. By default -4.775.
        ns_b,
        /// Muon. By default 2.0315.
        ns_c,
    }
    counts {
        /// Adam, SGD and Lion: 8 keeps moments and masters in a byte each, but for small tensors
        /// and `f64`. It cannot change later. By default 32.
        state_bits,
        /// Muon: rounds of the Newton-Schulz iteration. By default 5.
        ns_steps,
        /// Muon: a tensor is a stack of matrices, each of this many of its last dimensions. The
        /// first of those counts the rows. By default 0: two of three, and else all.
        matrix_dimensions,
    }
    flags {
        /// SGD and Muon: Nesterov's variant, which is Muon's default.
        nesterov,
        /// Adam and AdamW: AMSGrad.
        amsgrad,
        /// Steps up the gradient.
        maximize,
        /// Muon: sizes the update as AdamW's, rather than by sqrt(max(1, rows / columns)).
        match_rms_adamw,
        /// Muon: a matrix of two dimensions is inputs by outputs, so its rows come second.
        transposed,
    }
}
