//! The parts that are the same in every service of this crate.

/// Inside the `impl` of a service with a field `inner`, makes tower's usual accessors.
macro_rules! inner_accessors {
    () => {
        /// What this wraps.
        pub fn get_ref(&self) -> &S {
            &self.inner
        }

        /// What this wraps.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.inner
        }

        /// What this wraps.
        pub fn into_inner(self) -> S {
            self.inner
        }
    };
}

/// Defines the service that a layer makes, which holds the inner service and a clone of the layer.
macro_rules! service_of {
    ($layer:ident $(<$mode:ident = $default:ty>)? => $service:ident) => {
        #[doc = concat!("The service that [`", stringify!($layer), "`] makes.")]
        #[derive(Clone, Debug)]
        pub struct $service<S $(, $mode = $default)?> {
            inner: S,
            layer: $layer $(<$mode>)?,
        }

        impl<S $(, $mode)?> $service<S $(, $mode)?> {
            $crate::layer::wrapper::inner_accessors!();
        }

        impl<S $(, $mode: Clone)?> tower_layer::Layer<S> for $layer $(<$mode>)? {
            type Service = $service<S $(, $mode)?>;

            fn layer(&self, inner: S) -> Self::Service {
                $service { inner, layer: self.clone() }
            }
        }
    };
}

/// Inside an `impl Service`, passes readiness and errors through.
macro_rules! forward_to_inner {
    () => {
        type Error = S::Error;

        #[inline]
        fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Self::Error>> {
            self.inner.poll_ready(cx)
        }
    };
}

pub(super) use {forward_to_inner, inner_accessors, service_of};
