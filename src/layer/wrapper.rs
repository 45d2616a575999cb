//! The parts that are the same in every service of this crate.

/// Inside the `impl` of a service with a field `inner`, makes tower's usual accessors.
macro_rules! inner_accessors {
    () => {
        /// The inner service.
        pub fn get_ref(&self) -> &S {
            &self.inner
        }

        /// The inner service.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.inner
        }

        /// The inner service.
        pub fn into_inner(self) -> S {
            self.inner
        }
    };
}

/// Defines the service that a layer makes, which holds the inner service and a clone of the layer.
macro_rules! service_of {
    ($layer:ident => $service:ident) => {
        #[doc = concat!("The service that [`", stringify!($layer), "`] makes.")]
        #[derive(Clone, Debug)]
        pub struct $service<S> {
            inner: S,
            layer: $layer,
        }

        impl<S> $service<S> {
            $crate::layer::wrapper::inner_accessors!();
        }

        impl<S> tower_layer::Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> Self::Service {
                $service { inner, layer: self.clone() }
            }
        }
    };
}

/// Inside an `impl Service`, passes readiness through.
macro_rules! forward_poll_ready {
    () => {
        #[inline]
        fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Self::Error>> {
            self.inner.poll_ready(cx)
        }
    };
}

/// Implements `Debug` with the type's name alone, for types that hold content or closures.
macro_rules! opaque_debug {
    ($type:ident $(<$($parameter:ident),*>)?) => {
        impl $(<$($parameter),*>)? std::fmt::Debug for $type $(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    };
}

/// Defines a public type that only hides a `Guard`.
macro_rules! guarded_call {
    ($(#[$doc:meta])* $type:ident($state:ty)) => {
        $(#[$doc])*
        pub struct $type(pub(super) $crate::span::Guard<$state>);

        $crate::layer::wrapper::opaque_debug!($type);

        impl $type {
            pub(crate) const NONE: Self = Self($crate::span::Guard::NONE);
        }

        impl $crate::span::InFlight for $type {
            #[inline]
            fn context(&self) -> Option<&opentelemetry::Context> {
                self.0.context()
            }

            #[inline]
            fn poll_start(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<()> {
                self.0.poll_start(cx)
            }

            fn panicked(&mut self) {
                self.0.panicked();
            }
        }
    };
}

pub(super) use {forward_poll_ready, guarded_call, inner_accessors, opaque_debug, service_of};
