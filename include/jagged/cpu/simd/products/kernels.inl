// As ../kernels.inl, for attention and search.

#include <jagged/cpu/simd/products/products.inl>

#include <jagged/cpu/simd/products/attention.inl>
#include <jagged/cpu/simd/products/search.inl>
