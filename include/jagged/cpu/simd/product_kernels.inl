// As kernels.inl, for product_targets.hpp.

#include <jagged/cpu/simd/products.inl>

#include <jagged/cpu/simd/attention.inl>
#include <jagged/cpu/simd/search.inl>
