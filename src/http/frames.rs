use std::{any::Any, io::IoSlice};

use bytes::{Buf, Bytes};

/// `bytes`, if that is the type `D` of a body's data.
pub(crate) fn as_data<D: 'static>(bytes: Bytes) -> Option<D> {
    (&mut Some(bytes) as &mut dyn Any).downcast_mut::<Option<D>>()?.take()
}

/// Shows a frame's bytes without consuming them. False if the buffer does not let all of them be seen.
#[inline(always)]
pub(crate) fn for_each_slice(data: &impl Buf, mut read: impl FnMut(&[u8])) -> bool {
    if data.chunk().len() == data.remaining() {
        read(data.chunk());
        return true;
    }
    for_each_of_many(data, &mut read)
}

#[cold]
fn for_each_of_many(data: &impl Buf, read: &mut dyn FnMut(&[u8])) -> bool {
    let mut slices = vec![IoSlice::new(&[]); 16];
    loop {
        let count = data.chunks_vectored(&mut slices);
        if count < slices.len() {
            let is_whole = slices[..count].iter().map(|slice| slice.len()).sum::<usize>() == data.remaining();
            slices[..count].iter().filter(|_| is_whole).for_each(|slice| read(slice));
            return is_whole;
        }
        slices.resize(count * 2, IoSlice::new(&[]));
    }
}
