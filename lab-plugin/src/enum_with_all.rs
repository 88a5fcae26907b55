//! A stand-in for `strum::VariantArray`, because this crate can have no dependencies.

/// Declares an enum, and a constant `ALL` that lists its variants in order.
macro_rules! enum_with_all {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident { $($(#[$doc:meta])* $variant:ident $(= $code:literal)?,)* }
    ) => {
        $(#[$attribute])*
        pub enum $name { $($(#[$doc])* $variant $(= $code)?,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

pub(crate) use enum_with_all;
