// What nvcc declares, and Clang 19's CUDA wrapper does not.
template <class T>
__attribute__((device)) void __stwb(T* to, T value);
