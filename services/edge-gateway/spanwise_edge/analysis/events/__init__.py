"""Events on a structure: their capture, their measures, and the incidents of extreme ones."""
