"""What is executed and stored: the feature schema, trees and linear models."""
